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

  // The request must stay alive through Run, and be in no other row.
  void AddRow(Request& request, const DraftCall& call) { rows_.push_back({&request, call, {}}); }
  // A row of drafts that has been refused already.
  void AddRefusedRow(absl::Status status) { rows_.push_back({nullptr, {}, std::move(status)}); }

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

 private:
  struct PlannedRow {
    Request* request;
    DraftCall call;
    absl::Status status;
  };

  void AwaitBuilds();
  // Returns whether the step must wait for a replica that is still behind.
  bool RunRound(Resources& resources, const StepInput& step, StepTimes& times);
  void RefuseRows(const absl::Status& cause);
  void UseCorpus(CorpusLink& link, size_t row);
  // Returns whether any row has work for the back end.
  bool FillWork(const StepInput& step);
  bool Absorb(const absl::Status& batch_status, bool wait);

  std::vector<PlannedRow> rows_;
  std::vector<std::shared_ptr<Corpus>> published_;
  std::vector<CorpusUse> uses_;
  Work work_;
};

}  // namespace draftd
