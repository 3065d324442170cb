#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/random_id.h"
#include "server/daemon.h"
#include "server/grammar/compiler_main.h"
#include "server/ops/allocator.h"

namespace draftd {
namespace {

// Blocks the signals that stop the daemon. Threads started later inherit that, so only the main
// thread, which asks for them, gets them.
Lifecycle StopOnSignals(std::chrono::seconds deadline, pid_t parent) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A write to a closed log, or past a limit on file size, fails alone.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const auto await_stop = [signals, parent](std::chrono::milliseconds pause) {
    const timespec timeout = {pause.count() / 1000, pause.count() % 1000 * 1'000'000};
    const int signal = sigtimedwait(&signals, nullptr, &timeout);
    if (signal > 0) spdlog::info("stopping on signal {}", signal);
    const bool orphaned = parent != 0 && getppid() != parent;
    if (orphaned) spdlog::info("stopping, since process {} is not its parent any more", parent);
    return signal > 0 || orphaned;
  };
  const auto exit_by_deadline = [deadline] {
    std::thread([deadline] {
      std::this_thread::sleep_for(deadline);
      spdlog::error("still stopping after {} seconds", deadline.count());
      std::_Exit(EXIT_FAILURE);
    }).detach();
  };
  return {await_stop, exit_by_deadline};
}

// The usual soft limit of 1,024 is for programs that use select, and is far below --max-calls.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Serve(Flags flags) {
  RaiseDescriptorLimit();
  // Otherwise the first step that needs a kernel waits while it is loaded.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);
  const Lifecycle lifecycle = StopOnSignals(flags.shutdown, flags.parent);
  DRAFTD_ASSIGN_OR_RETURN(const blend::Weights weights, flags.weights.empty()
                                                            ? blend::DefaultWeights()
                                                            : blend::ReadWeights(flags.weights));
  DRAFTD_ASSIGN_OR_RETURN(BackendChoice choice,
                          ChooseBackend(flags.device, weights, flags.cpu_threads));
  spdlog::info("device {}, because {}", choice.backend->name(), choice.reason);
  flags.coordinator.limits.takes_forecasts = blend::WeighsForecasts(weights);
  if (!flags.coordinator.limits.takes_forecasts) {
    spdlog::warn("forecasts are ignored, because these weights were trained without any");
  }
  flags.server.device_reason = choice.reason;
  flags.coordinator.hash_seed = static_cast<uint32_t>(RandomId());
  return RunDaemon(std::move(flags), std::move(choice.backend), lifecycle);
}

}  // namespace
}  // namespace draftd

int main(int argc, char** argv) {
  draftd::grammar::RunIfCompilerProcess(argv[0]);
  draftd::ops::ConfigureAllocator();
  draftd::Flags flags;
  if (const auto exit_code = draftd::ParseFlags(argc, argv, flags)) return *exit_code;
  draftd::ops::StartLog(flags.log_format);
  const absl::Status status = draftd::Serve(std::move(flags));
  if (status.ok()) return EXIT_SUCCESS;
  spdlog::error("{}", std::string(status.message()));
  return EXIT_FAILURE;
}
