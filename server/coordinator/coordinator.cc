#include "server/coordinator/coordinator.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"
#include "server/grammar/store.h"

namespace draftd {
namespace {

// What a caller's client is called in the table.
std::string KeyOf(const Caller& caller, absl::string_view client_id) {
  return absl::StrCat(caller.name, absl::string_view("\0", caller.name.empty() ? 0 : 1), client_id);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Create(
    std::unique_ptr<Backend> backend, const CoordinatorOptions& options) {
  DRAFTD_RETURN_IF_ERROR(CheckLimits(options.limits));
  DRAFTD_RETURN_IF_ERROR(CheckRange("index_threads", options.index_threads, 1, 256));
  return std::unique_ptr<Coordinator>(new Coordinator(std::move(backend), options));
}

Coordinator::Coordinator(std::unique_ptr<Backend> backend, const CoordinatorOptions& options)
    : clock_(options.clock),
      resources_(std::move(backend), options.limits, options.hash_seed, options.index_threads,
                 *options.observer),
      clients_(resources_, options.clock) {}

absl::Status Coordinator::Step(const StepInput& step, StepOutput& output) {
  absl::Status result;
  Step(step, output, [&](const absl::Status& status) { result = status; });
  return result;
}

void Coordinator::Step(const StepInput& step, StepOutput& output,
                       absl::FunctionRef<void(const absl::Status&)> answer) {
  const Stopwatch watch;
  output.Clear();
  const absl::StatusOr<std::weak_ptr<Client>> applied = ApplyStep(step, output);
  output.times.total = watch.elapsed();
  answer(applied.status());
  if (const auto client = applied.ok() ? applied->lock() : nullptr) {
    client->FinishStep(step, output);
  }
  resources_.observer.OnStep(step, applied.status(), output);
}

absl::StatusOr<std::weak_ptr<Client>> Coordinator::ApplyStep(const StepInput& step,
                                                             StepOutput& output) {
  DRAFTD_RETURN_IF_ERROR(CheckStep(step, limits()));
  const std::string key = KeyOf(*step.caller, step.client_id);
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(key, /*create=*/true));
  DRAFTD_RETURN_IF_ERROR(client->Step(step, output));
  if (step.last) clients_.Remove(key);
  steps_.fetch_add(1, std::memory_order_relaxed);
  drafted_tokens_.fetch_add(output.tokens.size(), std::memory_order_relaxed);
  return client;
}

absl::StatusOr<std::vector<Token>> Coordinator::ReadHistory(absl::string_view client_id,
                                                            RequestId id, const Caller& caller) {
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(KeyOf(caller, client_id)));
  return client->ReadHistory(id);
}

absl::StatusOr<Masks> Coordinator::MakeMasks(const MaskPositions& positions, const Caller& caller) {
  DRAFTD_RETURN_IF_ERROR(CheckMaskPositions(positions));
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(KeyOf(caller, positions.client_id)));
  return client->MakeMasks(positions);
}

absl::StatusOr<std::vector<RequestInfo>> Coordinator::Inspect(absl::string_view client_id,
                                                              std::optional<RequestId> id,
                                                              const Caller& caller) {
  DRAFTD_ASSIGN_OR_RETURN(const auto client, clients_.Find(KeyOf(caller, client_id)));
  return client->Inspect(id);
}

void Coordinator::Explain(absl::string_view client_id, RequestSearch& search,
                          const Caller& caller) {
  const auto clients = ClientsOf(caller);
  for (const bool as_word : {false, true}) {
    search.as_word = as_word;
    for (const auto& [id, client] : clients) {
      if (client_id.empty() || client_id == id) client->Explain(id, search);
    }
    if (search.found > 0) return;
  }
}

std::vector<std::pair<std::string, std::shared_ptr<Client>>> Coordinator::ClientsOf(
    const Caller& caller) const {
  const std::string prefix = KeyOf(caller, "");
  auto clients = clients_.List();
  std::erase_if(clients, [&](const auto& client) { return !client.first.starts_with(prefix); });
  for (auto& [key, client] : clients) key.erase(0, prefix.size());
  return clients;
}

Totals Coordinator::GetTotals(const Caller& caller) const {
  Totals totals = {.used_bytes = resources_.budgets.whole().used_bytes(),
                   .steps = steps_.load(std::memory_order_relaxed),
                   .batches = resources_.batcher.batches(),
                   .drafted_tokens = drafted_tokens_.load(std::memory_order_relaxed)};
  if (!caller.acts_for_all()) totals = {};
  for (const auto& [id, client] : ClientsOf(caller)) {
    ClientInfo& info = totals.clients.emplace_back(ClientInfo{.id = id});
    info.activity = client->activity();
    const auto requests = client->Inspect(std::nullopt);
    for (const RequestInfo& request : *requests) {
      ++info.requests;
      info.tokens += request.length;
      info.bytes += request.host_bytes + request.backend_bytes;
    }
  }
  return totals;
}

void Coordinator::ExpireGrammars() { resources_.grammars->Expire(clock_()); }

Usage Coordinator::GetUsage() const {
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
