// A client: one engine's requests, and how a step changes them.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "base/mutex.h"
#include "server/core/client_activity.h"
#include "server/core/step.h"
#include "server/request/request.h"
#include "server/step/step_plan.h"

namespace draftd {

// Thread-safe: a client's calls run one at a time, and different clients' side by side. All work on
// the host is done by the calling thread, so a large step delays only its own client.
class Client {
 public:
  explicit Client(Resources& resources) : resources_(resources) {}

  // The step must have passed CheckStep. An error means that nothing of it was applied, with one
  // exception. If the host runs out of memory part of the way through, all the client's requests
  // are closed, since their state is not known. Its engine then opens them again.
  absl::Status Step(const StepInput& step, StepOutput& output);
  // Counts the last step, and does the part of it that its answer did not need. Any later call
  // would do that part.
  void FinishStep(const StepInput& step, const StepOutput& output);

  absl::StatusOr<std::vector<Token>> ReadHistory(RequestId id) const;
  // One mask for each of the positions, which must have passed CheckMaskPositions.
  absl::StatusOr<Masks> MakeMasks(const MaskPositions& positions);
  // One request, or all in order of id.
  absl::StatusOr<std::vector<RequestInfo>> Inspect(std::optional<RequestId> id);
  // Adds its requests that match to the search, in order of id.
  void Explain(absl::string_view client_id, RequestSearch& search);
  ClientActivity activity() const;
  // As of the last step. Does not wait for one that is running.
  size_t request_count() const { return request_count_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    std::string name() const;

    RequestId id;
    Request request;
    // The last steps that changed it, and that gave it a row.
    uint64_t changed_in = 0;
    uint64_t planned_in = 0;
    size_t row = 0;  // In the plan, as of that step.
  };

  // Adds an item's status to the output, unless it is OK.
  void Report(Section section, size_t row, RequestId id, const absl::Status& status,
              StepOutput& output) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (status.ok()) return;
    output.errors.push_back({section, static_cast<int32_t>(row), id, status, LengthOf(id)});
  }
  std::optional<int32_t> LengthOf(RequestId id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Runs `work`, and closes all requests if it throws.
  absl::Status Guarded(absl::FunctionRef<void()> work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ApplyStep(const StepInput& step, StepOutput& output) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ApplyResults() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ApplyChanges(const StepInput& step, StepOutput& output)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ApplyAppends(const StepInput& step, StepOutput& output)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeForecasts(Section section, ForecastColumns columns, StepOutput& output)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Draft(StepPlan plan, const StepInput& step, StepOutput& output)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status OpenRequest(Open open, const Caller& caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ForkRequest(RequestId id, RequestId parent_id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CloseRequest(RequestId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PlanDraft(StepPlan& plan, const AskedDraft& row) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Notes that the plan's last row is this request's.
  void NotePlanned(const StepPlan& plan, Entry& entry) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckNewId(RequestId id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if it is not open.
  Entry* Find(RequestId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Finds a request, and notes that this step must bring its index up to date.
  absl::StatusOr<Request*> FindToChange(RequestId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteChange(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Resources& resources_;
  std::atomic<size_t> request_count_ = 0;
  mutable Mutex mutex_{kClientLock};
  absl::node_hash_map<RequestId, Entry> requests_ ABSL_GUARDED_BY(mutex_);
  uint64_t sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_change_ ABSL_GUARDED_BY(mutex_) = 0;  // As in StepReply.
  uint64_t step_count_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Entry*> changed_ ABSL_GUARDED_BY(mutex_);
  std::vector<Entry*> entries_ ABSL_GUARDED_BY(mutex_);  // Of the appends.
  FinishedStep last_step_ ABSL_GUARDED_BY(mutex_);
  ClientActivity activity_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
