#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/periodic_thread.h"
#include "server/ops/snapshots.h"
#include "server/rpc/server.h"

namespace draftd {
namespace {

absl::StatusOr<std::unique_ptr<ops::Snapshots>> Restore(const Flags& flags, Engine& engine) {
  if (flags.state_dir.empty()) return nullptr;
  std::vector<absl::Status> problems;
  DRAFTD_ASSIGN_OR_RETURN(auto snapshots,
                          ops::Snapshots::Open(flags.state_dir, engine.corpora(), problems));
  for (const absl::Status& problem : problems) {
    spdlog::error("a snapshot was not restored, and is {}", std::string(problem.message()));
  }
  spdlog::info("corpora restored: {}", engine.corpora().Versions().size());
  return snapshots;
}

// Returns when the daemon must stop. It takes no lock that a batch holds.
absl::Status Watch(const Flags& flags, const Engine& engine, rpc::Server& server,
                   const Lifecycle& lifecycle) {
  for (bool was_stuck = false; !lifecycle.await_stop(std::chrono::milliseconds(50));) {
    DRAFTD_RETURN_IF_ERROR(engine.fatal_error());
    const bool stuck = engine.batch_age() >= flags.stuck_batch;
    if (std::exchange(was_stuck, stuck) == stuck) continue;
    server.SetServing(!stuck);
    spdlog::warn(stuck ? "a batch is stuck: not serving" : "the batch has ended: serving again");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunDaemon(const Flags& flags, std::unique_ptr<Backend> backend,
                       const Lifecycle& lifecycle) {
  DRAFTD_ASSIGN_OR_RETURN(const auto engine, Engine::Create(std::move(backend), flags.engine));
  DRAFTD_ASSIGN_OR_RETURN(const auto snapshots, Restore(flags, *engine));
  const auto save = [&] { return snapshots ? snapshots->SaveChanged() : absl::OkStatus(); };
  DRAFTD_ASSIGN_OR_RETURN(auto server, rpc::Server::Start(*engine, flags.server, snapshots.get()));
  const PeriodicThread reaper(std::chrono::seconds(1), [&] {
    if (const size_t count = engine->ExpireLeases()) spdlog::info("leases expired: {}", count);
    if (const size_t count = engine->ExpireCorpora())
      spdlog::info("idle corpora dropped: {}", count);
  });
  const PeriodicThread saver(flags.snapshot_interval, [&] {
    if (const absl::Status status = save(); !status.ok()) {
      spdlog::error("a snapshot failed, and serving goes on: {}", std::string(status.message()));
    }
  });
  spdlog::info("draftd {} listening on {}", DRAFTD_VERSION, server->address());

  absl::Status status = Watch(flags, *engine, *server, lifecycle);
  lifecycle.on_stopping();
  server->SetServing(false);
  // Once before the drain too, since a call that is stuck in a batch never ends.
  if (engine->batch_age() >= flags.stuck_batch) save().IgnoreError();
  server = nullptr;
  status.Update(save());
  return status;
}

}  // namespace draftd
