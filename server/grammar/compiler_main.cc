#include "server/grammar/compiler_main.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

#include "server/grammar/compiler.h"

namespace draftd::grammar {
namespace {

// The kernel ends the process with SIGPROF when the time is up. Zero lifts the limit.
void LimitTime(std::chrono::milliseconds time) {
  const itimerval timer = {.it_value = {time.count() / 1000, time.count() % 1000 * 1000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

void LimitMemory([[maybe_unused]] size_t bytes) {
  // The sanitizers reserve terabytes.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  const rlimit limit = {bytes, bytes};
  setrlimit(RLIMIT_DATA, &limit);
#endif
}

// It is the first to go when memory runs out.
void GiveWayToTheDaemon() {
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // A grammar that overflows the stack leaves no core file.
  const rlimit none = {};
  setrlimit(RLIMIT_CORE, &none);
  prctl(PR_SET_NAME, "draftd-grammar");
}

absl::Status Serve(CompilerPipe pipe) {
  VocabularyText text;
  DRAFTD_RETURN_IF_ERROR(pipe.Read(text));
  GrammarCompiler compiler(text);
  DRAFTD_RETURN_IF_ERROR(pipe.Write(true));
  Job job = {};
  for (std::string source;;) {
    DRAFTD_RETURN_IF_ERROR(pipe.Read(job, source));
    LimitMemory(job.memory_bytes);
    LimitTime(job.cpu_time);
    Compiled compiled;
    DRAFTD_RETURN_IF_ERROR(pipe.Write(compiler.CompileSchemas(job, source, compiled)));
    const absl::Status status = compiler.CompileRest(job, source, compiled);
    LimitTime({});
    DRAFTD_RETURN_IF_ERROR(pipe.Write(status, compiled));
  }
}

}  // namespace

void RunIfCompilerProcess(const char* program_name) {
  if (absl::string_view(program_name) != kCompilerName) return;
  GiveWayToTheDaemon();
  // It does not read its socket while it compiles, so it would not see that the daemon was killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto wait_for_ever = [] { return absl::OkStatus(); };
  // It ends when the daemon closes its end.
  Serve({STDIN_FILENO, wait_for_ever}).IgnoreError();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace draftd::grammar
