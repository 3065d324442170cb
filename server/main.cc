#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/periodic_thread.h"
#include "base/random_id.h"
#include "server/flags.h"
#include "server/rpc/server.h"

namespace draftd {
namespace {

// Blocks the signals that stop the daemon. Threads started later inherit that, so sigwait gets
// them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

absl::Status Serve(Flags flags) {
  const sigset_t stop_signals = BlockStopSignals();
  DRAFTD_ASSIGN_OR_RETURN(const blend::Weights weights, flags.weights.empty()
                                                            ? blend::DefaultWeights()
                                                            : blend::ReadWeights(flags.weights));
  DRAFTD_ASSIGN_OR_RETURN(BackendChoice choice, ChooseBackend(flags.device, weights));
  spdlog::info("device {}, because {}", choice.backend->name(), choice.reason);
  flags.server.device_reason = choice.reason;
  flags.engine.hash_seed = static_cast<uint32_t>(RandomId());
  DRAFTD_ASSIGN_OR_RETURN(const auto engine,
                          Engine::Create(std::move(choice.backend), flags.engine));
  const PeriodicThread reaper(std::chrono::seconds(1), [&] {
    if (const size_t count = engine->ExpireLeases()) spdlog::info("leases expired: {}", count);
    if (const size_t count = engine->ExpireCorpora()) {
      spdlog::info("idle corpora dropped: {}", count);
    }
  });
  DRAFTD_ASSIGN_OR_RETURN(const auto server, rpc::Server::Start(*engine, flags.server));
  spdlog::info("draftd {} listening on {}", DRAFTD_VERSION, server->address());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping on signal {}", signal);
  return absl::OkStatus();
}

}  // namespace
}  // namespace draftd

int main(int argc, char** argv) {
  draftd::Flags flags;
  if (const auto exit_code = draftd::ParseFlags(argc, argv, flags)) return *exit_code;
  spdlog::set_default_logger(spdlog::stderr_color_mt("draftd"));
  const absl::Status status = draftd::Serve(std::move(flags));
  if (status.ok()) return EXIT_SUCCESS;
  spdlog::error("{}", std::string(status.message()));
  return EXIT_FAILURE;
}
