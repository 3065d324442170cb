// Merges the steps of all clients into batches.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/mutex.h"
#include "kernels/device/backend.h"

namespace draftd {

// Thread-safe. There is no timer and no thread: the caller at the head of the queue runs one batch
// for itself and whoever is waiting behind it, so a lone client never pays for a hand-off.
class Batcher {
 public:
  explicit Batcher(Backend& backend) : backend_(backend) {}

  // Returns when `work` has its results. An error is the back end's, and hits the whole batch.
  absl::Status Run(Work& work);

  uint64_t batches() const { return batches_.load(std::memory_order_relaxed); }
  // The callers inside Run.
  size_t queue_length() const;

 private:
  struct Waiter {
    Work* work;
    int64_t cost;
    bool done = false;
    absl::Status status;
    CondVar wake;
  };

  // Waits for the waiter's turn and fills batch_; or returns false if another ran its work.
  bool AwaitTurn(Waiter& waiter);
  void Finish(const absl::Status& status);

  Backend& backend_;
  std::atomic<uint64_t> batches_ = 0;
  mutable Mutex mutex_;
  std::vector<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<Work*> batch_;  // Belongs to the caller at the head of the queue.
};

}  // namespace draftd
