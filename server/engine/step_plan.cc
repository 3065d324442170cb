#include "server/engine/step_plan.h"

#include <algorithm>
#include <utility>

#include "server/engine/checks.h"
#include "server/engine/draft_reader.h"

namespace draftd {
namespace {

// Tokens of prompts that one step may bring to its batch. The indexer takes the rest.
constexpr int32_t kStepAllowance = 16384;

}  // namespace

void StepPlan::Clear() { rows_.clear(); }

void StepPlan::Publish(Request& request, bool closing) {
  if (request.link() == nullptr) return;
  auto corpus = request.link()->PublishDue(request.history().tokens(), closing);
  if (corpus && (published_.empty() || published_.back() != corpus)) {
    published_.push_back(std::move(corpus));
  }
}

void StepPlan::Run(Resources& resources, const StepInput& step, StepTimes& times) {
  do {
    if (step.wait) AwaitBuilds();
    RunRound(resources, step, times);
    if (!step.wait) break;
    Settle();
    // A corpus that fails keeps its text and is rebuilt. That costs this step nothing.
    for (const auto& corpus : published_) resources.batcher.Flush(corpus).IgnoreError();
  } while (AnyBehind());
  published_.clear();
  uses_.clear();
}

void StepPlan::AwaitBuilds() {
  for (const auto& corpus : published_) corpus->AwaitBuild().IgnoreError();
  for (const PlannedRow& row : rows_) {
    if (!row.status.ok()) continue;
    row.request->AwaitBuild();
    CorpusLink* const link = row.request->link();
    if (const auto corpus = link == nullptr ? nullptr : link->corpus()) {
      corpus->AwaitBuild().IgnoreError();
    }
  }
}

void StepPlan::RunRound(Resources& resources, const StepInput& step, StepTimes& times) {
  const Slots::Hold place = resources.queued_rows.Take(std::ssize(rows_));
  if (!place) RefuseRows(LimitReached(resources.queued_rows.limit(), "queued rows"));
  settled_ = false;
  if (!FillWork(step)) return;
  const absl::Status status = resources.batcher.Run(work_, uses_, &times.batches);
  times.kernels += work_.kernel_time.value_or(Nanoseconds(0));
  if (!status.ok()) DiscardRows(status);
}

void StepPlan::RefuseRows(const absl::Status& cause) {
  for (PlannedRow& row : rows_) row.status.Update(cause);
  published_.clear();
}

// Neighbours mostly draft from the same corpus, and then share one use.
void StepPlan::UseCorpus(CorpusLink& link, size_t row) {
  if (!uses_.empty() && uses_.back().row_end == row && link.Is(uses_.back().corpus)) {
    ++uses_.back().row_end;
  } else if (auto corpus = link.corpus()) {
    uses_.push_back({std::move(corpus), row, row + 1});
  }
}

bool StepPlan::FillWork(const StepInput& step) {
  work_.Clear();
  // Copying an empty row is several times faster than constructing one in place.
  work_.rows.assign(rows_.size(), {});
  work_.outcomes.assign(rows_.size(), {});
  uses_.clear();
  for (const auto& corpus : published_) uses_.push_back({corpus});
  WorkFilling filling = {.work = work_, .allowance = kStepAllowance};
  int32_t sure_tokens = 0;
  bool any = !uses_.empty();
  bool any_blend = false;
  for (size_t i = 0; i < rows_.size(); ++i) {
    PlannedRow& planned = rows_[i];
    if (!planned.status.ok()) continue;
    planned.status.Update(planned.request->FillRow(planned.call, i, filling));
    const Row& row = work_.rows[i];
    any |= row.text != nullptr;
    any_blend |= row.index == IndexKind::kBlend;
    if (row.drafter == Drafter::kBlend && planned.request->link() != nullptr) {
      UseCorpus(*planned.request->link(), i);
    }
    if (i < step.drafts.ids.size()) {
      sure_tokens += 1 + static_cast<int32_t>(planned.call.provisional.size());
    }
  }
  work_.drafts.resize(filling.draft_tokens);
  work_.nodes.resize(any_blend ? filling.draft_tokens : 0);
  if (step.drafts.threshold) {
    work_.threshold_tokens = std::max(0, *step.drafts.threshold - sure_tokens);
  }
  work_.likeliest_tokens = step.drafts.token_budget;
  if (step.timed) work_.kernel_time.emplace(0);
  return any;
}

void StepPlan::DiscardRows(const absl::Status& cause) {
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (!rows_[i].status.ok()) continue;
    rows_[i].status = cause;
    rows_[i].request->Discard();
    work_.outcomes[i] = {};
  }
}

void StepPlan::Settle() {
  if (std::exchange(settled_, true)) return;
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (rows_[i].status.ok() && rows_[i].request != nullptr) rows_[i].request->Absorb(work_, i);
  }
}

bool StepPlan::AnyBehind() const {
  return std::ranges::any_of(
      rows_, [](const PlannedRow& row) { return row.status.ok() && !row.request->caught_up(); });
}

void StepPlan::WriteDrafts(const StepInput::Drafts& drafts, StepOutput& output) const {
  ReadDrafts(work_, drafts.ids.size(), drafts.explain, output);
  for (size_t i = 0; i < drafts.ids.size(); ++i) {
    const PlannedRow& row = rows_[i];
    if (!row.status.ok()) continue;
    const int32_t depth = CountDraft(work_, i, row.request->policy(), output.drafted);
    if (depth == row.call.masks.dead_end) output.dead_ends.push_back(static_cast<int32_t>(i));
  }
  output.logits_rows = static_cast<int32_t>(drafts.ids.size() + drafts.provisional_tokens.size() +
                                            output.tokens.size());
}

}  // namespace draftd
