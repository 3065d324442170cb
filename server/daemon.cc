#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/periodic_thread.h"
#include "server/engine/checks.h"
#include "server/ops/metrics.h"
#include "server/ops/snapshots.h"
#include "server/rpc/server.h"

namespace draftd {
namespace {

// Counts all that happens, and logs some of what is refused.
struct Monitor final : Observer {
  explicit Monitor(ops::Metrics& metrics) : metrics(metrics) {}

  void OnStep(const StepInput& step, const absl::Status& status,
              const StepOutput& output) override {
    metrics.OnStep(step, status, output);
    if (status.ok() && output.errors.empty()) return;
    log.Warn([&] {
      const std::string client = absl::StrCat("client ", Quoted(step.client_id), ": ");
      if (!status.ok()) return absl::StrCat(client, "a step was refused: ", status.message());
      const ItemError& first = output.errors.front();
      return absl::StrCat(client, "rows failed: ", output.errors.size(), ", the first in ",
                          NameOf(first.section), ": ", first.status.message());
    });
  }
  void OnBatch(size_t rows, Nanoseconds time) override { metrics.OnBatch(rows, time); }
  void OnEviction(Eviction cause, size_t tokens) override { metrics.OnEviction(cause, tokens); }

  void OnFailedCall(const absl::Status& status) {
    metrics.OnFailedCall(status);
    log.Warn([&] { return absl::StrCat("a call failed: ", status.message()); });
  }

  void OnSnapshotError(const char* what, const absl::Status& status) const {
    metrics.OnSnapshotError();
    spdlog::error("{} {}", what, std::string(status.message()));
  }

  ops::Metrics& metrics;
  ops::LimitedLog log;
};

absl::StatusOr<std::unique_ptr<ops::Snapshots>> Restore(const Flags& flags, Engine& engine,
                                                        const Monitor& monitor) {
  if (flags.state_dir.empty()) return nullptr;
  std::vector<absl::Status> problems;
  DRAFTD_ASSIGN_OR_RETURN(auto snapshots,
                          ops::Snapshots::Open(flags.state_dir, engine.corpora(), problems));
  for (const absl::Status& problem : problems) {
    monitor.OnSnapshotError("a snapshot was not restored, and is", problem);
  }
  spdlog::info("corpora restored: {}", engine.corpora().size());
  return snapshots;
}

// Returns when the daemon must stop. It takes no lock that a batch holds.
absl::Status Watch(const Flags& flags, const Engine& engine, rpc::Server& server,
                   ops::Metrics& metrics, const Lifecycle& lifecycle) {
  bool serving = true;
  do {
    DRAFTD_RETURN_IF_ERROR(engine.fatal_error());
    if (serving != (engine.batch_age() < flags.stuck_batch)) {
      serving = !serving;
      server.SetServing(serving);
      spdlog::warn(serving ? "the batch has ended: serving again"
                           : "a batch is stuck: not serving");
    }
    metrics.Set({engine.Load(), engine.limits().memory_bytes, server.calls(), serving});
  } while (!lifecycle.await_stop(std::chrono::milliseconds(50)));
  return absl::OkStatus();
}

void Expire(Engine& engine) {
  if (const size_t count = engine.ExpireLeases()) spdlog::info("leases expired: {}", count);
  if (const size_t count = engine.ExpireCorpora()) spdlog::info("idle corpora dropped: {}", count);
}

}  // namespace

absl::Status RunDaemon(Flags flags, std::unique_ptr<Backend> backend, const Lifecycle& lifecycle) {
  DRAFTD_ASSIGN_OR_RETURN(const auto metrics, ops::Metrics::Start(flags.metrics_listen));
  if (!flags.metrics_listen.empty()) {
    spdlog::info("metrics at http://{}/metrics", metrics->address());
  }
  Monitor monitor(*metrics);
  flags.engine.observer = &monitor;
  flags.server.on_failed_call = std::bind_front(&Monitor::OnFailedCall, &monitor);
  DRAFTD_ASSIGN_OR_RETURN(const auto engine, Engine::Create(std::move(backend), flags.engine));
  DRAFTD_ASSIGN_OR_RETURN(const auto snapshots, Restore(flags, *engine, monitor));
  const auto save = [&] { return snapshots ? snapshots->SaveChanged() : absl::OkStatus(); };
  DRAFTD_ASSIGN_OR_RETURN(auto server, rpc::Server::Start(*engine, flags.server, snapshots.get()));
  const PeriodicThread reaper(std::chrono::seconds(1), [&] { Expire(*engine); });
  const PeriodicThread saver(flags.snapshot_interval, [&] {
    const absl::Status status = save();
    if (!status.ok()) monitor.OnSnapshotError("a snapshot failed, and serving goes on:", status);
  });
  spdlog::info("draftd {} listening on {}", DRAFTD_VERSION, server->address());

  absl::Status status = Watch(flags, *engine, *server, *metrics, lifecycle);
  lifecycle.on_stopping();
  server->SetServing(false);
  // Once before the drain too, since a call that is stuck in a batch never ends.
  if (engine->batch_age() >= flags.stuck_batch) save().IgnoreError();
  server = nullptr;
  status.Update(save());
  return status;
}

}  // namespace draftd
