#include "server/engine/batcher.h"

#include "kernels/ngram/rule.h"

namespace draftd {
namespace {

// In units of about one token stored. A step that exceeds it runs alone.
constexpr int64_t kBatchCost = 1 << 18;

int64_t CostOf(const Work& work) {
  constexpr int64_t kRowCost = 32;
  constexpr int64_t kScannedTokensPerUnit = 64;
  auto cost = static_cast<int64_t>(work.payload.size());
  for (const Row& row : work.rows) {
    cost += kRowCost + (ngram::DraftsByScan(row) ? row.length / kScannedTokensPerUnit : 0);
  }
  return cost;
}

}  // namespace

absl::Status Batcher::Run(Work& work) {
  Waiter waiter{.work = &work, .cost = CostOf(work)};
  if (AwaitTurn(waiter)) {
    batches_.fetch_add(1, std::memory_order_relaxed);
    Finish(backend_.Run(batch_));
  }
  return waiter.status;
}

size_t Batcher::queue_length() const {
  const MutexLock lock(mutex_);
  return queue_.size();
}

bool Batcher::AwaitTurn(Waiter& waiter) {
  const MutexLock lock(mutex_);
  queue_.push_back(&waiter);
  while (!waiter.done && queue_.front() != &waiter) waiter.wake.Wait(mutex_);
  if (waiter.done) return false;
  batch_.clear();
  int64_t cost = 0;
  for (const Waiter* next : queue_) {
    cost += next->cost;
    if (cost > kBatchCost && !batch_.empty()) break;
    batch_.push_back(next->work);
  }
  return true;
}

void Batcher::Finish(const absl::Status& status) {
  const MutexLock lock(mutex_);
  const auto end = queue_.begin() + std::ssize(batch_);
  // The next batch starts first: it is the longer wait.
  if (end != queue_.end()) (*end)->wake.NotifyOne();
  for (auto waiter = queue_.begin(); waiter != end; ++waiter) {
    (*waiter)->status = status;
    (*waiter)->done = true;
    (*waiter)->wake.NotifyOne();
  }
  queue_.erase(queue_.begin(), end);
}

}  // namespace draftd
