// The drafting engine: everything that the daemon does, without gRPC.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/device/backend.h"
#include "server/engine/client_table.h"
#include "server/engine/masking.h"
#include "server/engine/resources.h"
#include "server/engine/step.h"

namespace draftd {

struct EngineOptions {
  Limits limits;
  int index_threads = 2;
  // Lays out hash tables. Keep it from callers. Drafts do not depend on it.
  uint32_t hash_seed = 0;
  Clock clock = std::chrono::steady_clock::now;
  Observer* observer = &no_observer;  // Must outlive the engine.
};

struct ClientInfo {
  std::string id;
  int64_t requests = 0;
  int64_t tokens = 0;
  size_t bytes = 0;
};

struct EngineTotals {
  std::vector<ClientInfo> clients;
  size_t used_bytes = 0;
  uint64_t steps = 0;
  uint64_t batches = 0;
  uint64_t drafted_tokens = 0;
};

// How full the engine is.
struct EngineLoad {
  size_t clients;
  size_t requests;
  size_t corpora;
  int64_t queued_rows;
  size_t used_bytes;
  size_t corpus_bytes;  // Of those.
};

// Thread-safe. No call may be in progress when it is destroyed.
class Engine {
 public:
  // INVALID_ARGUMENT for options out of range.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(std::unique_ptr<Backend> backend,
                                                        const EngineOptions& options);

  // Applies a step, and returns when its drafts are in `output`. An error means that nothing of the
  // step was applied. Items that fail do so alone, and are listed in output.errors.
  absl::Status Step(const StepInput& step, StepOutput& output);
  // The same, but it calls `answer` as soon as the output is whole, and keeps its books afterwards.
  // No lock or lease is held during that call, which may block.
  void Step(const StepInput& step, StepOutput& output,
            absl::FunctionRef<void(const absl::Status&)> answer);

  absl::StatusOr<std::vector<Token>> ReadHistory(absl::string_view client_id, RequestId id,
                                                 const Caller& caller = kAnyone);
  // One request of the client, or all of them.
  absl::StatusOr<std::vector<RequestInfo>> Inspect(absl::string_view client_id,
                                                   std::optional<RequestId> id,
                                                   const Caller& caller = kAnyone);
  // The caller's own clients, and the rest only if it acts for all tenants.
  EngineTotals Totals(const Caller& caller = kAnyone) const;
  // Waits for no step.
  EngineLoad Load() const;

  // The first error of the back end's that does not pass, such as a CUDA context's end.
  absl::Status fatal_error() const { return resources_.batcher.fatal_error(); }
  // How long the batch that is running has taken so far.
  Nanoseconds batch_age() const { return resources_.batcher.batch_age(); }

  // Closes the requests of clients whose lease has run out, and returns how many clients that was.
  // The owner calls it now and then.
  size_t ExpireLeases() { return clients_.ExpireLeases(); }

  // The same for corpora that have been idle too long.
  size_t ExpireCorpora() { return corpora().ExpireIdle(clock_()); }

  CorpusStore& corpora() { return resources_.corpora; }
  Masking& masking() { return masking_; }
  const Limits& limits() const { return resources_.limits; }
  std::string device() const { return resources_.backend->name(); }

 private:
  Engine(std::unique_ptr<Backend> backend, const EngineOptions& options);

  absl::StatusOr<std::weak_ptr<Client>> ApplyStep(const StepInput& step, StepOutput& output);

  const Clock clock_;
  Resources resources_;
  ClientTable clients_;
  Masking masking_{*resources_.backend};
  std::atomic<uint64_t> steps_ = 0;
  std::atomic<uint64_t> drafted_tokens_ = 0;
};

}  // namespace draftd
