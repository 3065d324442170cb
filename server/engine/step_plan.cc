#include "server/engine/step_plan.h"

#include <algorithm>

namespace draftd {
namespace {

// Tokens of prompts that one step may bring to its batch. The indexer takes the rest.
constexpr int32_t kStepAllowance = 16384;

}  // namespace

void StepPlan::Clear() { rows_.clear(); }

void StepPlan::Publish(Request& request, bool closing) {
  if (auto corpus = request.PublishDue(closing)) published_.push_back(std::move(corpus));
}

void StepPlan::Run(Batcher& batcher, const StepInput& step) {
  for (bool again = true; again;) {
    if (step.wait) AwaitBuilds();
    again = Absorb(FillWork(step) ? batcher.Run(work_, uses_) : absl::OkStatus());
    if (!step.wait) break;
    // A corpus that fails keeps its text and is rebuilt. That costs this step nothing.
    for (const auto& corpus : published_) batcher.Flush(corpus).IgnoreError();
  }
  published_.clear();
  uses_.clear();
}

void StepPlan::AwaitBuilds() {
  for (const auto& corpus : published_) corpus->AwaitBuild().IgnoreError();
  for (const PlannedRow& row : rows_) {
    if (!row.status.ok()) continue;
    row.request->AwaitBuild();
    if (const auto corpus = row.request->corpus()) corpus->AwaitBuild().IgnoreError();
  }
}

bool StepPlan::FillWork(const StepInput& step) {
  work_.Clear();
  int32_t allowance = kStepAllowance;
  int32_t sure_tokens = 0;
  uses_.clear();
  for (const auto& corpus : published_) uses_.push_back({corpus});
  bool any = !uses_.empty();
  for (PlannedRow& row : rows_) {
    work_.rows.emplace_back();
    work_.outcomes.emplace_back();
    if (!row.status.ok()) continue;
    row.status = row.request->FillRow(row.call, allowance, work_);
    any |= work_.rows.back().text != nullptr;
    if (work_.rows.back().drafter == Drafter::kBlend) {
      if (auto corpus = row.request->corpus()) {
        uses_.push_back({std::move(corpus), static_cast<int32_t>(work_.rows.size()) - 1});
      }
    }
    if (work_.rows.size() <= step.drafts.ids.size()) {
      sure_tokens += 1 + static_cast<int32_t>(row.call.provisional.size());
    }
  }
  if (step.drafts.threshold) {
    work_.threshold_tokens = std::max(0, *step.drafts.threshold - sure_tokens);
  }
  work_.likeliest_tokens = step.drafts.token_budget;
  return any;
}

bool StepPlan::Absorb(const absl::Status& batch_status) {
  bool behind = false;
  for (size_t i = 0; i < rows_.size(); ++i) {
    PlannedRow& row = rows_[i];
    if (!row.status.ok()) continue;
    if (!batch_status.ok()) {
      row.status = batch_status;
      row.request->Discard();
      continue;
    }
    row.request->Absorb(work_, i);
    behind |= !row.request->settled();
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
    for (int32_t j = 0; !work_.nodes.empty() && j < outcome.draft_length; ++j) {
      const blend::Node node = work_.rows[i].drafter == Drafter::kBlend
                                   ? work_.nodes[work_.rows[i].draft_begin + j]
                                   : blend::Node{static_cast<int16_t>(j - 1), 0};
      output.parents.push_back(node.parent);
      output.probabilities.push_back(static_cast<float>(node.probability) / blend::kCertain);
    }
  }
}

}  // namespace draftd
