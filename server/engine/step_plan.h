// The part of a step that runs on the back end.
#pragma once

#include <optional>
#include <vector>

#include "kernels/device/work.h"
#include "server/engine/batcher.h"
#include "server/engine/request.h"
#include "server/engine/step.h"

namespace draftd {

// One row for each row of the step's drafts, then one for each other request that the step changed.
// Reused from step to step. Not thread-safe.
class StepPlan {
 public:
  void Clear();

  // The request must be in no other row, and stay alive until Settle or Forget. The first form is
  // for a row of drafts, and fails the row if the request refuses it.
  void AddRow(Request& request, const DraftRow& asked) {
    PlannedRow& row = rows_.emplace_back(&request);
    row.status.Update(request.PlanDraft(asked, row.call));
  }
  void AddRow(Request& request) { rows_.emplace_back(&request); }
  void AddRefusedRow(absl::Status status) {
    rows_.emplace_back(nullptr).status = std::move(status);
  }
  size_t size() const { return rows_.size(); }

  // Has the batch store what the request has to publish.
  void Publish(Request& request, bool closing);

  // Runs the rows as part of one batch. With step.wait it runs them again until no replica is
  // behind; drafting has no side effects, so only the last round counts. It then also waits until
  // what was published can be drafted from. If the queue is full the rows fail, and their replicas
  // catch up in a later step.
  void Run(Resources& resources, const StepInput& step, StepTimes& times);

  // Why a row has no draft, if it failed.
  const absl::Status& status(size_t row) const { return rows_[row].status; }
  void WriteDrafts(const StepInput::Drafts& drafts, StepOutput& output) const;

  // For a row whose request is closed after Run.
  void Forget(size_t row) { rows_[row].request = nullptr; }
  // Tells the requests what Run did to their replicas, unless that has been done. No answer depends
  // on it, but it must come before anything else is done with them.
  void Settle();

 private:
  struct PlannedRow {
    explicit PlannedRow(Request* request) : request(request) {}
    Request* request;
    DraftCall call;
    absl::Status status;
  };

  void AwaitBuilds();
  void RunRound(Resources& resources, const StepInput& step, StepTimes& times);
  void RefuseRows(const absl::Status& cause);
  void UseCorpus(CorpusLink& link, size_t row);
  // Returns whether any row has work for the back end.
  bool FillWork(const StepInput& step);
  void DiscardRows(const absl::Status& cause);
  bool AnyBehind() const;

  std::vector<PlannedRow> rows_;
  std::vector<std::shared_ptr<Corpus>> published_;
  std::vector<CorpusUse> uses_;
  Work work_;
  bool settled_ = true;
};

}  // namespace draftd
