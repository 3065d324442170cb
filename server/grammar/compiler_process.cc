#include "server/grammar/compiler_process.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/cpu_clock.h"
#include "base/stopwatch.h"

namespace draftd::grammar {
namespace {

// How much longer than its CPU time a job may take, on a host with no idle core.
constexpr std::chrono::seconds kPatience(120);
constexpr std::chrono::seconds kLongestStarved(1);
constexpr int kStarvedNiceness = 5;

absl::Status CannotStart(int error) {
  return absl::UnavailableError("cannot start the grammar compiler: " +
                                std::generic_category().message(error));
}

}  // namespace

absl::StatusOr<Compiled> CompilerProcess::Compile(const Job& job, absl::string_view source,
                                                  absl::FunctionRef<bool()> wanted) {
  const bool was_running = running();
  if (!was_running) DRAFTD_RETURN_IF_ERROR(Start());
  const Stopwatch watch;
  const Nanoseconds cpu_before = CpuTime();
  // A start-up is never given up, since the next grammar will need the process.
  bool ready = was_running;
  const auto check = [&] {
    if (ready && !wanted()) return absl::CancelledError();
    const Nanoseconds waited = watch.elapsed();
    if (!starved_ && waited > kLongestStarved && CpuTime() - cpu_before < waited / 32) {
      return absl::AbortedError("");
    }
    const bool go_on = !stop_ && waited < job.cpu_time + kPatience;
    return go_on ? absl::OkStatus() : absl::DeadlineExceededError("");
  };
  CompilerPipe pipe(socket_.get(), check);
  absl::Status status = absl::CancelledError();
  Compiled compiled;
  const auto exchange = [&] {
    if (!ready) {
      DRAFTD_RETURN_IF_ERROR(pipe.Write(vocabulary_));
      DRAFTD_RETURN_IF_ERROR(pipe.Read(ready));
    }
    if (!wanted()) return absl::OkStatus();
    DRAFTD_RETURN_IF_ERROR(pipe.Write(job, source));
    return pipe.Read(compiled.refusal, status, compiled);
  };
  const absl::Status exchanged = exchange();
  if (exchanged.ok() && status.ok()) return compiled;
  if (exchanged.ok()) {
    // What it could not free would count against the next grammar.
    if (absl::IsResourceExhausted(status)) End();
    compiled.refusal.Update(status);
    return compiled.refusal;
  }
  const int signal = End();
  if (absl::IsCancelled(exchanged)) return exchanged;
  // A process cannot be given back a higher priority, so another is started.
  starved_ = absl::IsAborted(exchanged);
  if (starved_) return Compile(job, source, wanted);
  // It says more than whatever then became of xgrammar.
  if (!compiled.refusal.ok()) return compiled.refusal;
  if (signal == SIGPROF) {
    return absl::DeadlineExceededError(
        absl::StrCat("the grammar takes more than ", job.cpu_time.count(), " ms to compile"));
  }
  if (signal == SIGSEGV || signal == SIGABRT) {
    return absl::InvalidArgumentError("the grammar crashed the compiler: is it nested too deeply?");
  }
  // It may have been killed while it was idle.
  if (was_running && absl::IsUnavailable(exchanged)) return Compile(job, source, wanted);
  return absl::UnavailableError("the grammar compiler was stopped, or got no time on a core");
}

absl::Status CompilerProcess::Start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return CannotStart(errno);
  FileDescriptor ours(ends[0]);
  const FileDescriptor theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  char* const arguments[] = {const_cast<char*>(kCompilerName), nullptr};
  const int error = posix_spawn(&process_, "/proc/self/exe", &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return CannotStart(error);
  // Set from here, its priority covers its start-up too.
  const sched_param none = {};
  sched_setscheduler(process_, starved_ ? SCHED_BATCH : SCHED_IDLE, &none);
  setpriority(PRIO_PROCESS, process_, kStarvedNiceness);
  socket_ = std::move(ours);
  return absl::OkStatus();
}

Nanoseconds CompilerProcess::CpuTime() const {
  clockid_t clock = 0;
  return clock_getcpuclockid(process_, &clock) == 0 ? ReadClock(clock) : Nanoseconds(0);
}

int CompilerProcess::End() {
  if (!socket_.valid()) return 0;
  kill(process_, SIGKILL);
  int status = 0;
  waitpid(process_, &status, 0);
  socket_ = FileDescriptor();
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace draftd::grammar
