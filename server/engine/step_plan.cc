#include "server/engine/step_plan.h"

#include <algorithm>

#include "kernels/common/row_ops.h"

namespace draftd {
namespace {

// Tokens of prompts that one step may bring to its batch. The indexer takes the rest.
constexpr int32_t kStepAllowance = 16384;

// A row's draft as nodes, whichever policy made it.
struct DraftReader {
  blend::Node node(int32_t i) const {
    if (row.drafter == Drafter::kBlend) return work.nodes[row.draft_begin + i];
    return {static_cast<int16_t>(i - 1), 0, static_cast<uint32_t>(outcome.copied_from + i)};
  }

  // In the hint, the history or the corpus.
  int32_t OriginPosition(int32_t i) const {
    const uint32_t origin = node(i).origin;
    if ((origin & blend::kInCorpus) != 0) {
      return static_cast<int32_t>((origin & ~blend::kInCorpus) - row.blend.corpus.begin);
    }
    const auto position = static_cast<int32_t>(origin);
    return position < row.prompt_begin ? position : position - row.prompt_begin;
  }

  // The tokens on the longest path.
  int32_t Depth() const {
    int32_t deepest = 0;
    for (int32_t i = 0; i < outcome.draft_length; ++i) {
      int32_t depth = 0;
      for (int32_t at = i; at >= 0; at = node(at).parent) ++depth;
      deepest = std::max(deepest, depth);
    }
    return deepest;
  }

  const Work& work;
  const Row& row;
  const Outcome& outcome;
};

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

void StepPlan::WriteDrafts(const StepInput::Drafts& drafts, StepOutput& output) const {
  for (size_t i = 0; i < drafts.ids.size(); ++i) {
    const Outcome outcome = rows_[i].status.ok() ? work_.outcomes[i] : Outcome{};
    const Row& row = work_.rows[i];
    const DraftReader draft = {work_, row, outcome};
    output.counts.push_back(outcome.draft_length);
    output.match_lengths.push_back(outcome.match_length);
    output.sources.push_back(outcome.source);
    const auto tokens = work_.drafts.begin() + row.draft_begin;
    output.tokens.insert(output.tokens.end(), tokens, tokens + outcome.draft_length);
    for (int32_t j = 0; !work_.nodes.empty() && j < outcome.draft_length; ++j) {
      output.parents.push_back(draft.node(j).parent);
      output.probabilities.push_back(static_cast<float>(draft.node(j).probability) /
                                     blend::kCertain);
    }
    for (int32_t j = 0; drafts.explain && j < outcome.draft_length; ++j) {
      output.origin_sources.push_back(SourceAt(row, draft.node(j).origin));
      output.origin_positions.push_back(draft.OriginPosition(j));
    }
    if (const auto& dead_end = rows_[i].call.masks.dead_end;
        dead_end && draft.Depth() == dead_end) {
      output.dead_ends.push_back(static_cast<int32_t>(i));
    }
  }
  output.logits_rows = static_cast<int32_t>(drafts.ids.size() + drafts.provisional_tokens.size() +
                                            output.tokens.size());
}

}  // namespace draftd
