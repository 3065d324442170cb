#include "server/grammar/compiler_main.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>
#include <xgrammar/compiler.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/grammar/compiler_pipe.h"
#include "server/grammar/parser.h"

namespace draftd::grammar {
namespace {

// Rules that many grammars share, such as a JSON string's, are compiled once.
constexpr int64_t kRuleCacheBytes = 64 << 20;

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

xgrammar::CompiledGrammar CompileSource(xgrammar::GrammarCompiler& compiler, const Job& job,
                                        const std::string& source) {
  switch (job.kind) {
    case GrammarKind::kJsonSchema:
      if (job.whitespace == Whitespace::kNone) {
        return compiler.CompileJSONSchema(source, /*any_whitespace=*/false, /*indent=*/std::nullopt,
                                          /*separators=*/{{",", ":"}});
      }
      return compiler.CompileJSONSchema(source, job.whitespace == Whitespace::kAny);
    case GrammarKind::kRegex:
      return compiler.CompileRegex(source);
    case GrammarKind::kStructuralTag:
      return compiler.CompileStructuralTag(source);
    default:
      return compiler.CompileGrammar(source);
  }
}

// xgrammar's message may quote the whole source, and begins with a time and a place in its code.
std::string Cause(absl::string_view message) {
  constexpr size_t kMaxBytes = 300;
  constexpr absl::string_view kPlace = "] :0: ";
  if (const size_t at = message.find(kPlace); at != message.npos) {
    message.remove_prefix(at + kPlace.size());
  }
  return absl::CHexEscape(absl::StripAsciiWhitespace(message).substr(0, kMaxBytes));
}

absl::Status Compile(xgrammar::GrammarCompiler& compiler, const Job& job, const std::string& source,
                     Compiled& compiled) {
  try {
    const xgrammar::CompiledGrammar grammar = CompileSource(compiler, job, source);
    Parser parser(grammar);
    compiled.table = ByteTable::Build(parser);
    if (!compiled.table.empty()) return absl::OkStatus();
    if (grammar.MemorySizeBytes() <= kMaxCompiledBytes) {
      if (std::string json = grammar.SerializeJSON(); json.size() <= kMaxCompiledBytes) {
        compiled.json = std::move(json);
        return absl::OkStatus();
      }
    }
    return absl::ResourceExhaustedError(
        absl::StrCat("the grammar compiles to more than ", kMaxCompiledBytes, " bytes"));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the grammar takes more than ", job.memory_bytes, " bytes to compile"));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError("the grammar is not valid: " + Cause(error.what()));
  }
}

absl::Status Serve(CompilerPipe pipe) {
  VocabularyText text;
  DRAFTD_RETURN_IF_ERROR(pipe.Read(text));
  xgrammar::GrammarCompiler compiler(text.ToXgrammar(), /*max_threads=*/1, /*cache_enabled=*/true,
                                     kRuleCacheBytes);
  DRAFTD_RETURN_IF_ERROR(pipe.Write(true));
  Job job = {};
  for (std::string source;;) {
    DRAFTD_RETURN_IF_ERROR(pipe.Read(job, source));
    LimitMemory(job.memory_bytes);
    LimitTime(job.cpu_time);
    Compiled compiled;
    const absl::Status status = Compile(compiler, job, source, compiled);
    LimitTime({});
    DRAFTD_RETURN_IF_ERROR(pipe.Write(status.code(), status.message(), compiled));
  }
}

}  // namespace

void RunIfCompilerProcess(const char* program_name) {
  if (absl::string_view(program_name) != kCompilerName) return;
  GiveWayToTheDaemon();
  const auto wait_for_ever = [] { return absl::OkStatus(); };
  // It ends when the daemon closes its end, or dies.
  Serve({STDIN_FILENO, wait_for_ever}).IgnoreError();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace draftd::grammar
