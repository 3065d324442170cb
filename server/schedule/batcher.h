// Merges the steps of all clients into batches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "kernels/backend/backend.h"
#include "server/core/observer.h"
#include "server/core/step_times.h"
#include "server/schedule/shared_source.h"

namespace draftd {

// Thread-safe. There is no timer and no thread: the caller at the head of the queue runs one batch
// for itself and whoever is waiting behind it, so a lone client never pays for a hand-off. Once
// a batch has been launched the next can be prepared, if enough work is waiting to fill it.
class Batcher {
 public:
  explicit Batcher(Backend& backend, Observer& observer = no_observer)
      : backend_(backend), observer_(observer) {}

  // Returns when `work` has its results. An error, such as the back end's, hits the whole batch.
  // Adds to `times`, unless that is null.
  absl::Status Run(Work& work, std::span<const SourceUse> uses = {}, BatchTimes* times = nullptr);

  // Returns when the batches that have begun have ended, and let go of what they held.
  void AwaitRunning();

  uint64_t batches() const { return batches_.load(std::memory_order_relaxed); }
  // The callers whose batch has not begun.
  size_t queue_length() const;
  // The first error of a batch, other than a lack of memory.
  absl::Status fatal_error() const;
  // Of the oldest that is running, or zero.
  Nanoseconds batch_age() const;

 private:
  struct Waiter {
    Work* work;
    std::span<const SourceUse> uses;
    int64_t cost;
    Stopwatch since_arrival;
    BatchTimes times;
    bool done = false;
    absl::Status status;
    CondVar wake;
    Waiter* next = nullptr;  // In its batch.
  };

  // While it runs, only its first member changes it, and `since_start` only under the lock.
  struct Batch {
    std::optional<Stopwatch> since_start;
    Waiter* first = nullptr;  // A list, so that forming a batch cannot run out of memory.
    std::vector<Work*> steps;
    SharedWork shared;
  };

  // Returns the batch that the waiter is to run; or null, when another has run its work.
  Batch* AwaitTurn(Waiter& waiter);
  // Null if the head of the queue must wait.
  Batch* NextBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeHead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RunBatch(Batch& batch);
  // Returns how many rows the batch has.
  static size_t Assemble(Batch& batch);
  void NoteLaunch();
  void Finish(Batch& batch, const absl::Status& status);

  Backend& backend_;
  Observer& observer_;
  std::atomic<uint64_t> batches_ = 0;
  mutable Mutex mutex_;
  CondVar batch_ended_;
  std::vector<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t queued_cost_ ABSL_GUARDED_BY(mutex_) = 0;
  std::array<Batch, Backend::kMaxRunningBatches> slots_ ABSL_GUARDED_BY(mutex_);
  const Batch* unlaunched_ ABSL_GUARDED_BY(mutex_) = nullptr;
  absl::Status fatal_error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
