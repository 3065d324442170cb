#include "server/engine/step_plan.h"

#include <algorithm>

namespace draftd {
namespace {

// Tokens of prompts that one step may bring to its batch. The indexer takes the rest.
constexpr int32_t kStepAllowance = 16384;

}  // namespace

void StepPlan::Clear() { rows_.clear(); }

void StepPlan::Run(Batcher& batcher, const StepInput& step) {
  while (Absorb(FillWork(step) ? batcher.Run(work_) : absl::OkStatus()) && step.wait) {
    for (const PlannedRow& row : rows_) {
      if (row.status.ok()) row.request->replicator().AwaitBuild();
    }
  }
}

bool StepPlan::FillWork(const StepInput& step) {
  work_.Clear();
  int32_t allowance = kStepAllowance;
  int32_t sure_tokens = 0;
  bool any = false;
  for (PlannedRow& row : rows_) {
    work_.rows.emplace_back();
    work_.outcomes.emplace_back();
    if (!row.status.ok()) continue;
    row.status = row.request->FillRow(row.call, allowance, work_);
    any |= work_.rows.back().text != nullptr;
    if (work_.rows.size() <= step.drafts.ids.size()) {
      sure_tokens += 1 + static_cast<int32_t>(row.call.provisional.size());
    }
  }
  if (step.drafts.threshold)
    work_.threshold_tokens = std::max(0, *step.drafts.threshold - sure_tokens);
  return any;
}

bool StepPlan::Absorb(const absl::Status& batch_status) {
  bool behind = false;
  for (size_t i = 0; i < rows_.size(); ++i) {
    PlannedRow& row = rows_[i];
    if (!row.status.ok()) continue;
    if (!batch_status.ok()) {
      row.status = batch_status;
      row.request->replicator().Discard();
      continue;
    }
    row.request->Absorb(work_.rows[i], work_.outcomes[i]);
    behind |= !row.request->synced();
  }
  return behind;
}

void StepPlan::WriteDrafts(size_t count, StepOutput& output) const {
  for (size_t i = 0; i < count; ++i) {
    const Outcome outcome = rows_[i].status.ok() ? work_.outcomes[i] : Outcome{};
    output.counts.push_back(outcome.draft_length);
    output.match_lengths.push_back(outcome.match_length);
    output.sources.push_back(outcome.source);
    const auto draft = work_.drafts.begin() + work_.rows[i].draft_begin;
    output.tokens.insert(output.tokens.end(), draft, draft + outcome.draft_length);
  }
}

}  // namespace draftd
