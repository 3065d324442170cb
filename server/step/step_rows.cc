#include "server/step/step_rows.h"

#include <algorithm>
#include <utility>

#include "kernels/token_budget/apply_cpu.h"
#include "server/core/checks.h"

namespace draftd {
namespace {

// Tokens of prompts that one step may bring to its batch. The indexer takes the rest.
constexpr int32_t kStepAllowance = 16384;

}  // namespace

void StepRows::AwaitBuilds() {
  for (const auto& corpus : published) corpus->AwaitBuild();
  for (const Planned& row : planned) {
    if (!row.status.ok()) continue;
    row.request->AwaitBuild();
    CorpusHandle* const handle = row.request->corpus();
    if (const auto corpus = handle == nullptr ? nullptr : handle->corpus()) {
      corpus->AwaitBuild();
      corpus->AwaitCounts();
    }
  }
}

void StepRows::RunOnce(Resources& resources, const StepInput& step, StepTimes& times) {
  const Slots::Hold place = resources.queued_rows.Take(std::ssize(planned));
  if (!place) {
    const absl::Status full = LimitReached(resources.queued_rows.limit(), "queued rows");
    for (Planned& row : planned) row.status.Update(full);
    published.clear();
  }
  results_applied_ = false;
  if (!FillWork(step)) return;
  const absl::Status status = resources.batcher.Run(work, uses_, &times.batches);
  uses_.clear();
  times.kernels += work.kernel_time.value_or(Nanoseconds(0));
  if (!status.ok()) FailRows(status);
}

void StepRows::ApplyResults() {
  if (std::exchange(results_applied_, true)) return;
  for (size_t i = 0; i < planned.size(); ++i) {
    const Planned& row = planned[i];
    if (row.status.ok() && row.request != nullptr) row.request->ApplyResult(work, i);
  }
}

void StepRows::ApplyBudgets() {
  token_budget::ApplyOnCpu(work.view(), likeliest_tokens_, threshold_tokens_);
  for (size_t i = 0; i < planned.size(); ++i) {
    if (planned[i].status.ok()) planned[i].request->NoteSentDraft(work, i);
  }
}

bool StepRows::AnyBehind() const {
  return std::ranges::any_of(
      planned, [](const Planned& row) { return row.status.ok() && !row.request->caught_up(); });
}

// Neighbours mostly draft from the same corpus, and then share one use.
void StepRows::UseCorpus(CorpusHandle& handle, size_t row) {
  if (!uses_.empty() && uses_.back().row_end == row && handle.Is(uses_.back().source)) {
    ++uses_.back().row_end;
  } else if (auto corpus = handle.corpus()) {
    uses_.push_back({std::move(corpus), row, row + 1});
  }
}

bool StepRows::FillWork(const StepInput& step) {
  work.Clear();
  // Copying an empty row is several times faster than constructing one in place.
  work.rows.assign(planned.size(), {});
  work.outcomes.assign(planned.size(), {});
  for (const auto& corpus : published) uses_.push_back({corpus});
  WorkFilling filling = {.work = work, .allowance = kStepAllowance};
  int32_t sure_tokens = 0;
  bool any = !uses_.empty();
  bool any_nodes = false;
  for (size_t i = 0; i < planned.size(); ++i) {
    auto& [request, params, status] = planned[i];
    if (!status.ok()) continue;
    status.Update(request->FillRow(params, i, filling));
    const Row& row = work.rows[i];
    any |= row.text != nullptr;
    any_nodes |= row.has_nodes();
    if (row.method != Method::kNone && request->corpus() != nullptr)
      UseCorpus(*request->corpus(), i);
    if (i < step.drafts.ids.size()) {
      sure_tokens += 1 + static_cast<int32_t>(params.provisional.size());
    }
  }
  work.drafts.resize(filling.draft_tokens);
  work.nodes.resize(any_nodes ? filling.draft_tokens : 0);
  threshold_tokens_ = step.drafts.threshold;
  if (threshold_tokens_) threshold_tokens_ = std::max(0, *threshold_tokens_ - sure_tokens);
  likeliest_tokens_ = step.drafts.token_budget;
  if (!budgets_on_host) {
    work.threshold_tokens = threshold_tokens_;
    work.likeliest_tokens = likeliest_tokens_;
  }
  if (step.timed) work.kernel_time.emplace(0);
  return any;
}

void StepRows::FailRows(const absl::Status& cause) {
  for (size_t i = 0; i < planned.size(); ++i) {
    if (!planned[i].status.ok()) continue;
    planned[i].status = cause;
    planned[i].request->DiscardIndex();
    work.outcomes[i] = {};
  }
}

}  // namespace draftd
