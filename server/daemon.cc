#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/catching.h"
#include "base/periodic_thread.h"
#include "server/fleet/fleet.h"
#include "server/ops/allocator.h"
#include "server/ops/monitor.h"
#include "server/snapshot/snapshots.h"
#include "server/transport/grpc/server.h"

namespace draftd {
namespace {

using ops::Monitor;

absl::StatusOr<std::unique_ptr<Snapshots>> Restore(const Flags& flags, Coordinator& coordinator,
                                                   Monitor& monitor) {
  if (flags.state_dir.empty()) return nullptr;
  std::vector<absl::Status> problems;
  DRAFTD_ASSIGN_OR_RETURN(auto snapshots,
                          Snapshots::Open(flags.state_dir, coordinator.corpora(), problems));
  for (const absl::Status& problem : problems) {
    monitor.OnSnapshotError("a snapshot was not restored, and is", problem);
  }
  spdlog::info("corpora restored: {}", coordinator.corpora().size());
  if (const size_t count = snapshots->CountOldFiles()) {
    spdlog::warn(
        "corpora that an earlier release saved: {}. They may hold the last 31 tokens of prompts. "
        "To be rid of those, drop each one and load it again",
        count);
  }
  return snapshots;
}

// Null without a broker.
absl::StatusOr<std::unique_ptr<fleet::Fleet>> JoinFleet(const Flags& flags, CorpusStore& store,
                                                        Snapshots* snapshots, Monitor& monitor) {
  if (flags.fleet.urls.empty()) return nullptr;
  fleet::Options options = flags.fleet;
  options.state_folder = flags.state_dir;
  options.log = std::bind_front(&Monitor::OnBrokerEvent, &monitor);
  fleet::SavedCorpora saved;
  if (snapshots != nullptr) {
    saved = {.save_drop = std::bind_front(&Snapshots::SaveDrop, snapshots),
             .remove_set_aside = std::bind_front(&Snapshots::RemoveSetAside, snapshots),
             .set_aside = snapshots->SetAsideHashes()};
  }
  return fleet::Fleet::Start(std::move(options), store, std::move(saved));
}

// Returns when the daemon must stop. It takes no lock that a batch holds.
absl::Status Watch(const Flags& flags, const Coordinator& coordinator, transport::Server& server,
                   ops::Metrics& metrics, const Lifecycle& lifecycle) {
  bool serving = true;
  do {
    DRAFTD_RETURN_IF_ERROR(coordinator.fatal_error());
    if (serving != (coordinator.batch_age() < flags.stuck_batch)) {
      serving = !serving;
      server.SetServing(serving);
      spdlog::warn(serving ? "the batch has ended: serving again"
                           : "a batch is stuck: not serving");
    }
    metrics.Set({coordinator.GetUsage(), coordinator.limits().memory_bytes, server.calls(),
                 server.lanes(), serving, flags.server.fleet});
  } while (!lifecycle.await_stop(std::chrono::milliseconds(50)));
  return absl::OkStatus();
}

// For an operator whose clients used to reach it on TCP, or as members of its group.
void LogWhoCanCall(const transport::ServerOptions& options) {
  const AddressKind kind = KindOfAddress(options.listen);
  if (kind == AddressKind::kDefault) {
    spdlog::info("only this user can call it; for TCP, give --listen HOST:PORT and --credentials");
  } else if (kind == AddressKind::kNamed && options.listen.starts_with("unix:") &&
             options.socket_mode == 0600) {
    spdlog::info("only this user can call it; --socket-mode 660 admits its group");
  }
}

void Expire(Coordinator& coordinator) {
  coordinator.ExpireGrammars();
  if (const size_t count = coordinator.ExpireLeases()) spdlog::info("leases expired: {}", count);
  if (const size_t count = coordinator.ExpireCorpora())
    spdlog::info("idle corpora dropped: {}", count);
}

}  // namespace

absl::Status RunDaemon(Flags flags, std::unique_ptr<Backend> backend, const Lifecycle& lifecycle) {
  DRAFTD_ASSIGN_OR_RETURN(const auto metrics, ops::Metrics::Start(flags.metrics_listen));
  if (!flags.metrics_listen.empty()) {
    spdlog::info("metrics at http://{}/metrics", metrics->address());
  }
  Monitor monitor(*metrics);
  flags.coordinator.observer = &monitor;
  flags.server.on_failed_call = std::bind_front(&Monitor::OnFailedCall, &monitor);
  DRAFTD_ASSIGN_OR_RETURN(const auto coordinator,
                          Coordinator::Create(std::move(backend), flags.coordinator));
  DRAFTD_ASSIGN_OR_RETURN(const auto snapshots, Restore(flags, *coordinator, monitor));
  const auto save = [&](bool compact) {
    return snapshots ? Catching([&] { return snapshots->SaveChanged(compact); }) : absl::OkStatus();
  };
  DRAFTD_ASSIGN_OR_RETURN(const auto fleet,
                          JoinFleet(flags, coordinator->corpora(), snapshots.get(), monitor));
  flags.server.fleet = fleet.get();
  flags.server.remove_queued_loads = std::bind_front(fleet::RemoveQueuedLoads, flags.state_dir);
  DRAFTD_ASSIGN_OR_RETURN(auto server,
                          transport::Server::Start(*coordinator, flags.server, snapshots.get()));
  const PeriodicThread reaper(std::chrono::seconds(1), [&] {
    Catching([&] { Expire(*coordinator); }).IgnoreError();
    monitor.LogLosses(ops::LimitedLog::Clock::now());
  });
  ops::MemoryTrimmer trimmer(coordinator->limits().memory_bytes);
  const PeriodicThread trimming(std::chrono::milliseconds(100),
                                [&] { trimmer.Trim(coordinator->released_bytes()); });
  const PeriodicThread saver(flags.snapshot_interval, [&] {
    const absl::Status status = save(/*compact=*/true);
    if (!status.ok()) monitor.OnSnapshotError("a snapshot failed, and serving goes on:", status);
  });
  LogWhoCanCall(flags.server);
  spdlog::info("draftd {} listening on {}", DRAFTD_VERSION, server->address());

  absl::Status status = Watch(flags, *coordinator, *server, *metrics, lifecycle);
  lifecycle.on_stopping();
  server->SetServing(false);
  // Once before the drain too, since a call that is stuck in a batch never ends.
  if (coordinator->batch_age() >= flags.stuck_batch) save(/*compact=*/false).IgnoreError();
  server = nullptr;
  status.Update(save(/*compact=*/false));
  return status;
}

}  // namespace draftd
