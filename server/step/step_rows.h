// The rows of one step, and one trip of theirs through a batch. Only a StepPlan uses it.
#pragma once

#include <memory>
#include <vector>

#include "kernels/backend/work.h"
#include "server/core/step.h"
#include "server/request/request.h"

namespace draftd {

class StepRows {
 public:
  struct Planned {
    explicit Planned(Request* request) : request(request) {}
    Request* request;
    DraftParams params;
    absl::Status status;
  };

  // Waits for the index builds of the rows' requests, and of their corpora.
  void AwaitBuilds();
  // Fills `work` from the rows that have not failed, and runs it.
  void RunOnce(Resources& resources, const StepInput& step, StepTimes& times);
  // Does nothing if it has been called since RunOnce.
  void ApplyResults();
  // Cuts the drafts to the step's token budget and threshold, if RunOnce left that to the host, and
  // tells the requests what became of their drafts.
  void ApplyBudgets();
  // Whether any request's index has yet to catch up with its history.
  bool AnyBehind() const;

  std::vector<Planned> planned;
  std::vector<std::shared_ptr<Corpus>> published;  // To, by this step.
  Work work;
  bool budgets_on_host = false;  // For drafts that will change after their batch.

 private:
  void UseCorpus(CorpusHandle& handle, size_t row);
  // Returns whether there is anything for the back end to do.
  bool FillWork(const StepInput& step);
  void FailRows(const absl::Status& cause);

  std::vector<SourceUse> uses_;
  bool results_applied_ = true;
  std::optional<int32_t> likeliest_tokens_;
  std::optional<int32_t> threshold_tokens_;
};

}  // namespace draftd
