#include "server/step/step_plan.h"

#include "server/step/draft_reader.h"

namespace draftd {

void FinishedStep::WriteDrafts(const StepInput::Drafts& drafts, StepOutput& output) {
  ReadDrafts(rows_->work, drafts.ids.size(), drafts.explain, output);
  for (size_t i = 0; i < drafts.ids.size(); ++i) {
    const StepRows::Planned& row = rows_->planned[i];
    if (!row.status.ok()) continue;
    const int32_t depth = CountDraft(rows_->work, i, row.request->policy(), output);
    if (depth == row.params.masks.dead_end) output.dead_ends.push_back(static_cast<int32_t>(i));
  }
  output.logits_rows = static_cast<int32_t>(drafts.ids.size() + drafts.provisional_tokens.size() +
                                            output.tokens.size());
  rows_->grammars.WriteTo(*rows_, drafts, output);
}

StepPlan FinishedStep::PlanNext() && {
  if (!rows_) rows_ = std::make_unique<AllRows>();
  rows_->ApplyResults();
  rows_->planned.clear();
  rows_->grammars.Clear();
  return StepPlan(std::move(rows_));
}

void StepPlan::Publish(Request& request, bool closing) {
  if (request.corpus() == nullptr) return;
  auto corpus = request.corpus()->PublishDue(request.history().output(), closing);
  auto& published = rows_->published;
  if (corpus && (published.empty() || published.back() != corpus)) {
    published.push_back(std::move(corpus));
  }
}

FinishedStep StepPlan::Run(Resources& resources, const StepInput& step, StepTimes& times) && {
  rows_->budgets_on_host = !rows_->grammars.empty();
  do {
    if (step.wait) rows_->AwaitBuilds();
    rows_->RunOnce(resources, step, times);
    if (!step.wait) break;
    rows_->ApplyResults();
    // A corpus that fails keeps its text and is indexed again. That costs this step nothing.
    for (const auto& corpus : rows_->published) corpus->AwaitIndexed().IgnoreError();
  } while (rows_->AnyBehind());
  rows_->published.clear();
  if (!rows_->grammars.empty()) rows_->grammars.Constrain(*rows_, resources, step, times);
  return FinishedStep(std::move(rows_));
}

}  // namespace draftd
