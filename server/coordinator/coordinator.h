// The coordinator owns all that the daemon holds (clients, corpora and the back end) and runs steps
// on it. It knows no transport, so the trainer and the benchmarks link it directly.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/backend/backend.h"
#include "server/core/step.h"
#include "server/mask/masking.h"
#include "server/request/resources.h"
#include "server/step/client_table.h"

namespace draftd {

struct CoordinatorOptions {
  Limits limits;
  int index_threads = 2;
  // Lays out hash tables. Keep it from callers. Drafts do not depend on it.
  uint32_t hash_seed = 0;
  Clock clock = std::chrono::steady_clock::now;
  Observer* observer = &no_observer;  // Must outlive the coordinator.
};

struct ClientInfo {
  std::string id;
  int64_t requests = 0;
  int64_t tokens = 0;
  size_t bytes = 0;
  ClientActivity activity;
};

struct Totals {
  std::vector<ClientInfo> clients;
  size_t used_bytes = 0;
  uint64_t steps = 0;
  uint64_t batches = 0;
  uint64_t drafted_tokens = 0;
};

// How full the daemon is.
struct Usage {
  size_t clients;
  size_t requests;
  size_t corpora;
  int64_t queued_rows;
  size_t used_bytes;
  size_t corpus_bytes;  // Of those.
};

// Thread-safe. No call may be in progress when it is destroyed.
class Coordinator {
 public:
  // INVALID_ARGUMENT for options out of range.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Create(std::unique_ptr<Backend> backend,
                                                             const CoordinatorOptions& options);

  // Applies a step, and returns when its drafts are in `output`. An error means that nothing of the
  // step was applied, except as Client::Step says. Items that fail do so alone, and are listed in
  // output.errors.
  absl::Status Step(const StepInput& step, StepOutput& output);
  // The same, but it calls `answer` as soon as the output is whole, and keeps its books afterwards.
  // No lock or lease is held during that call, which may block.
  void Step(const StepInput& step, StepOutput& output,
            absl::FunctionRef<void(const absl::Status&)> answer);

  // Says that a step of about `rows` requests will come within `time`; or, with zero, that it has
  // come.
  void ExpectStep(size_t rows, Nanoseconds time) { resources_.backend->ExpectBatch(rows, time); }

  // Charges a transport's buffer to the memory budget. No corpus gives up text for it.
  absl::StatusOr<MemoryBudget::Charge> ChargeBuffer(size_t bytes) {
    return resources_.budgets.whole().TakeIfFree(bytes, MemoryBudget::Purpose::kNewWork);
  }

  absl::StatusOr<std::vector<Token>> ReadHistory(absl::string_view client_id, RequestId id,
                                                 const Caller& caller = kAnyone);
  // A mask for each of the positions, from their requests' grammars.
  absl::StatusOr<Masks> MakeMasks(const MaskPositions& positions, const Caller& caller = kAnyone);
  // One request of the client, or all of them.
  absl::StatusOr<std::vector<RequestInfo>> Inspect(absl::string_view client_id,
                                                   std::optional<RequestId> id,
                                                   const Caller& caller = kAnyone);
  // Fills the search from one of the caller's clients or, if `client_id` is empty, from all. It
  // looks for the name as a word only if no request has just that name.
  void Explain(absl::string_view client_id, RequestSearch& search, const Caller& caller = kAnyone);
  // The caller's own clients, and the rest only if it acts for all tenants.
  Totals GetTotals(const Caller& caller = kAnyone) const;
  // Waits for no step.
  Usage GetUsage() const;

  // All that has ever been given back to the memory budget.
  size_t released_bytes() const { return resources_.budgets.whole().released_bytes(); }

  // The first error of the back end's that does not pass, such as a CUDA context's end.
  absl::Status fatal_error() const { return resources_.batcher.fatal_error(); }
  // How long the batch that is running has taken so far.
  Nanoseconds batch_age() const { return resources_.batcher.batch_age(); }

  // Closes the requests of clients whose lease has run out, and returns how many clients that was.
  // The owner calls it now and then.
  size_t ExpireLeases() { return clients_.ExpireLeases(); }

  // The same for corpora that have been idle too long.
  size_t ExpireCorpora() { return corpora().ExpireIdle(clock_()); }
  // The same for grammars and vocabularies that no request uses.
  void ExpireGrammars();

  CorpusStore& corpora() { return resources_.corpora; }
  Masking& masking() { return masking_; }
  const Limits& limits() const { return resources_.limits; }
  std::string device() const { return resources_.backend->name(); }

 private:
  Coordinator(std::unique_ptr<Backend> backend, const CoordinatorOptions& options);

  absl::StatusOr<std::weak_ptr<Client>> ApplyStep(const StepInput& step, StepOutput& output);
  // Each under the id that the caller knows it by.
  std::vector<std::pair<std::string, std::shared_ptr<Client>>> ClientsOf(
      const Caller& caller) const;

  const Clock clock_;
  Resources resources_;
  ClientTable clients_;
  Masking masking_{*resources_.backend};
  std::atomic<uint64_t> steps_ = 0;
  std::atomic<uint64_t> drafted_tokens_ = 0;
};

}  // namespace draftd
