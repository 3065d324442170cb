// The part of a step that runs on the back end: which requests get a row, and what came of each.
//
// A step is a StepPlan while its rows are added, and a FinishedStep once they have run. Each is
// made by using up the other, so calls cannot come out of order, and one set of buffers serves all
// of a client's steps. Neither is thread-safe.
#pragma once

#include <memory>
#include <utility>

#include "server/core/step.h"
#include "server/step/grammar_rows.h"
#include "server/step/step_rows.h"

namespace draftd {

class StepPlan;

struct AllRows : StepRows {
  GrammarRows grammars;
};

class FinishedStep {
 public:
  // As if a step with no rows had run.
  FinishedStep() = default;

  // Why a row has no draft, if it failed.
  const absl::Status& status(size_t row) const { return rows_->planned[row].status; }
  void WriteDrafts(const StepInput::Drafts& drafts, StepOutput& output);

  // For a row whose request is being closed.
  void Forget(size_t row) { rows_->planned[row].request = nullptr; }
  // Tells the requests what the batch did to their indexes, unless that has been done. The step's
  // reply does not depend on it, so it can wait until that has been sent.
  void ApplyResults() {
    if (rows_) rows_->ApplyResults();
  }

  // Applies the results first.
  StepPlan PlanNext() &&;

 private:
  friend class StepPlan;
  explicit FinishedStep(std::unique_ptr<AllRows> rows) : rows_(std::move(rows)) {}

  std::unique_ptr<AllRows> rows_;
};

// It has one row for each row of the step's drafts, and then one for each other request that the
// step changed. A request may be in only one, and must outlive it or be forgotten.
class StepPlan {
 public:
  // A row of drafts. If the request refuses what is asked, the row fails and this returns false.
  bool AddRow(Request& request, const AskedDraft& asked) {
    StepRows::Planned& row = rows_->planned.emplace_back(&request);
    row.status.Update(request.PlanDraft(asked, row.params));
    if (request.grammar() != nullptr) rows_->grammars.Add(size() - 1, *request.grammar());
    return row.status.ok();
  }
  // A row that only brings the request's index up to date.
  void AddRow(Request& request) { rows_->planned.emplace_back(&request); }
  void AddFailedRow(absl::Status status) {
    rows_->planned.emplace_back(nullptr).status = std::move(status);
  }
  size_t size() const { return rows_->planned.size(); }

  // Publishes what is due from the request, and has the batch index it.
  void Publish(Request& request, bool closing);

  // Runs the rows as part of one batch. With step.wait it runs them again until no index is behind;
  // drafting has no side effects, so only the last round counts. It then also waits until what was
  // published can be drafted from. If the queue is full the rows fail, and their indexes catch up
  // in a later step.
  FinishedStep Run(Resources& resources, const StepInput& step, StepTimes& times) &&;

 private:
  friend class FinishedStep;
  explicit StepPlan(std::unique_ptr<AllRows> rows) : rows_(std::move(rows)) {}

  std::unique_ptr<AllRows> rows_;
};

}  // namespace draftd
