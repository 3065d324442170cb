// Merges the steps of all clients into batches.
#pragma once

#include <atomic>
#include <chrono>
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
// for itself and whoever is waiting behind it, so a lone client never pays for a hand-off.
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

  uint64_t batches() const { return batches_.load(std::memory_order_relaxed); }
  // The callers inside Run.
  size_t queue_length() const;
  // The first error of a batch, other than a lack of memory.
  absl::Status fatal_error() const;
  // Zero if no batch is running.
  std::chrono::steady_clock::duration batch_age() const;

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

  // Waits for the waiter's turn and fills members_; or returns false if another ran its work.
  bool AwaitTurn(Waiter& waiter);
  absl::Status RunBatch();
  void Finish(const absl::Status& status);

  Backend& backend_;
  Observer& observer_;
  std::atomic<uint64_t> batches_ = 0;
  mutable Mutex mutex_;
  std::vector<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::chrono::steady_clock::time_point> batch_start_ ABSL_GUARDED_BY(mutex_);
  absl::Status fatal_error_ ABSL_GUARDED_BY(mutex_);
  // These belong to the caller at the head of the queue.
  std::vector<Waiter*> members_;
  std::vector<Work*> steps_;
  CorpusBatch corpus_batch_;
};

}  // namespace draftd
