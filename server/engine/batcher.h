// Merges the steps of all clients into batches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "kernels/device/backend.h"
#include "server/engine/corpus/corpus.h"

namespace draftd {

// A corpus that a step drafts from or has published to.
struct CorpusUse {
  std::shared_ptr<Corpus> corpus;
  // The rows that draft from it, if any do.
  size_t row_begin = 0;
  size_t row_end = 0;
};

// Where a caller's time in the batcher went.
struct BatchTimes {
  Nanoseconds queue{0};    // Until its batch began.
  Nanoseconds backend{0};  // The back end's call, for the whole batch.
};

// Thread-safe. There is no timer and no thread: the caller at the head of the queue runs one batch
// for itself and whoever is waiting behind it, so a lone client never pays for a hand-off. Once
// a batch has been launched the next can be prepared, if enough work is waiting to fill it.
class Batcher {
 public:
  explicit Batcher(Backend& backend, Observer& observer = no_observer)
      : backend_(backend), observer_(observer) {}

  // Returns when `work` has its results. An error is the back end's, and hits the whole batch.
  // Adds to `times`, unless that is null.
  absl::Status Run(Work& work, std::span<const CorpusUse> uses = {}, BatchTimes* times = nullptr);

  // Returns when later batches will see all that the corpus holds now. It takes as many turns as
  // that needs, so other clients' steps go on between them.
  absl::Status Flush(const std::shared_ptr<Corpus>& corpus);

  // Returns when the batches that have begun have ended, and let go of their corpora.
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
    std::span<const CorpusUse> uses;
    int64_t cost;
    Stopwatch since_arrival;
    BatchTimes times;
    bool done = false;
    absl::Status status;
    CondVar wake;
  };

  // While it runs, only its first member changes it, and `since_start` only under the lock.
  struct Batch {
    std::optional<Stopwatch> since_start;
    std::vector<Waiter*> members;
    std::vector<Work*> steps;
    CorpusBatch corpora;
  };

  // Returns the batch that the waiter is to run; or null, when another has run its work.
  Batch* AwaitTurn(Waiter& waiter);
  // Null if the head of the queue must wait.
  Batch* NextBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeHead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RunBatch(Batch& batch);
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
