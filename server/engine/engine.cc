#include "server/engine/engine.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/engine/checks.h"

namespace draftd {
namespace {

absl::Status CheckOptions(const EngineOptions& options) {
  static_assert(2 * kMaxRequestTokens + 1 + kMaxDraftTokens <= kMaxTextTokens);
  constexpr int32_t kAny = std::numeric_limits<int32_t>::max();
  // Keeps every offset into a step's arrays far inside 32 bits.
  constexpr int32_t kMaxStepRows = 1 << 16;
  const Limits& limits = options.limits;
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("max_request_tokens", limits.request_tokens, 1, kMaxRequestTokens));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_step_rows", limits.step_rows, 1, kMaxStepRows));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_client_requests", limits.client_requests, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_clients", limits.clients, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_queued_rows", limits.queued_rows, 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("lease_seconds", limits.lease.count(), 1, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_corpora", limits.corpora, 0, kAny));
  DRAFTD_RETURN_IF_ERROR(CheckRange("corpus_idle_seconds", limits.corpus_idle.count(), 0, kAny));
  // At most 2^30 tokens, which leaves positions as much again to rise before a rebuild.
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_corpus_bytes", static_cast<int64_t>(limits.corpus_bytes),
                                    32 << 10, kCorpusBytesPerToken << 30));
  return CheckRange("index_threads", options.index_threads, 1, 256);
}

// What a caller's client is called in the table.
std::string KeyOf(const Caller& caller, absl::string_view client_id) {
  return absl::StrCat(caller.name, absl::string_view("\0", caller.name.empty() ? 0 : 1), client_id);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(std::unique_ptr<Backend> backend,
                                                       const EngineOptions& options) {
  DRAFTD_RETURN_IF_ERROR(CheckOptions(options));
  return std::unique_ptr<Engine>(new Engine(std::move(backend), options));
}

Engine::Engine(std::unique_ptr<Backend> backend, const EngineOptions& options)
    : clock_(options.clock),
      resources_(std::move(backend), options.limits, options.hash_seed, options.index_threads,
                 *options.observer),
      clients_(resources_, options.clock) {}

absl::Status Engine::Step(const StepInput& step, StepOutput& output) {
  absl::Status result;
  Step(step, output, [&](const absl::Status& status) { result = status; });
  return result;
}

void Engine::Step(const StepInput& step, StepOutput& output,
                  absl::FunctionRef<void(const absl::Status&)> answer) {
  const Stopwatch watch;
  output.Clear();
  const absl::StatusOr<std::weak_ptr<Client>> applied = ApplyStep(step, output);
  output.times.total = watch.elapsed();
  answer(applied.status());
  if (const auto client = applied.ok() ? applied->lock() : nullptr) client->Settle();
  resources_.observer.OnStep(step, applied.status(), output);
}

absl::StatusOr<std::weak_ptr<Client>> Engine::ApplyStep(const StepInput& step, StepOutput& output) {
  DRAFTD_RETURN_IF_ERROR(CheckStep(step, limits()));
  const std::string key = KeyOf(*step.caller, step.client_id);
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.FindOrAdd(key));
  DRAFTD_RETURN_IF_ERROR(client->Step(step, output));
  if (step.last) clients_.Remove(key);
  steps_.fetch_add(1, std::memory_order_relaxed);
  drafted_tokens_.fetch_add(output.tokens.size(), std::memory_order_relaxed);
  return client;
}

absl::StatusOr<std::vector<Token>> Engine::ReadHistory(absl::string_view client_id, RequestId id,
                                                       const Caller& caller) {
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(KeyOf(caller, client_id)));
  return client->ReadHistory(id);
}

absl::StatusOr<std::vector<RequestInfo>> Engine::Inspect(absl::string_view client_id,
                                                         std::optional<RequestId> id,
                                                         const Caller& caller) {
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(KeyOf(caller, client_id)));
  return client->Inspect(id);
}

EngineTotals Engine::Totals(const Caller& caller) const {
  EngineTotals totals = {.used_bytes = resources_.budgets.whole().used_bytes(),
                         .steps = steps_.load(std::memory_order_relaxed),
                         .batches = resources_.batcher.batches(),
                         .drafted_tokens = drafted_tokens_.load(std::memory_order_relaxed)};
  if (!caller.acts_for_all()) totals = {};
  const std::string prefix = KeyOf(caller, "");
  for (const auto& [key, client] : clients_.List()) {
    if (!key.starts_with(prefix)) continue;
    ClientInfo& info = totals.clients.emplace_back(ClientInfo{.id = key.substr(prefix.size())});
    const auto requests = client->Inspect(std::nullopt);
    for (const RequestInfo& request : *requests) {
      ++info.requests;
      info.tokens += request.length;
      info.bytes += request.host_bytes + request.backend_bytes;
    }
  }
  return totals;
}

EngineLoad Engine::Load() const {
  const auto [clients, requests] = clients_.Count();
  const MemoryBudget& budget = resources_.budgets.whole();
  return {clients,
          requests,
          resources_.corpora.size(),
          resources_.queued_rows.used(),
          budget.used_bytes(),
          budget.corpus_bytes()};
}

}  // namespace draftd
