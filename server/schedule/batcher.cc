#include "server/schedule/batcher.h"

#include <algorithm>

#include "base/catching.h"

namespace draftd {
namespace {

// In the units of Work::Cost. A step that exceeds it runs alone.
constexpr int64_t kBatchCost = 1 << 18;
// About what fills a GPU. Less than that waits for the running batch to end: it would take as long
// as a full batch, and whoever came next would have to wait for both.
constexpr int64_t kOverlapCost = 24'000;

// The feeds that a batch takes, beyond one for each of its rows.
constexpr size_t kBatchFeeds = 128;

}  // namespace

absl::Status Batcher::Run(Work& work, std::span<const SourceUse> uses, BatchTimes* times) {
  Waiter waiter{.work = &work, .uses = uses, .cost = work.Cost()};
  if (Batch* const batch = AwaitTurn(waiter)) Finish(*batch, RunBatch(*batch));
  if (times != nullptr) {
    times->queue += waiter.times.queue;
    times->backend += waiter.times.backend;
  }
  return waiter.status;
}

void Batcher::AwaitRunning() {
  const MutexLock lock(mutex_);
  const uint64_t last = batches();
  for (const Batch& batch : slots_) {
    while (batch.since_start && batch.shared.batch_number <= last) batch_ended_.Wait(mutex_);
  }
}

size_t Batcher::queue_length() const {
  const MutexLock lock(mutex_);
  return queue_.size();
}

absl::Status Batcher::fatal_error() const {
  const MutexLock lock(mutex_);
  return fatal_error_;
}

Nanoseconds Batcher::batch_age() const {
  const MutexLock lock(mutex_);
  Nanoseconds age(0);
  for (const Batch& batch : slots_) {
    if (batch.since_start) age = std::max(age, batch.since_start->elapsed());
  }
  return age;
}

Batcher::Batch* Batcher::AwaitTurn(Waiter& waiter) {
  const MutexLock lock(mutex_);
  queue_.push_back(&waiter);
  queued_cost_ += waiter.cost;
  if (queue_.size() > 1) WakeHead();
  const auto leads = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !queue_.empty() && queue_.front() == &waiter && NextBatch() != nullptr;
  };
  while (!waiter.done && !leads()) waiter.wake.Wait(mutex_);
  if (waiter.done) return nullptr;

  Batch& batch = *NextBatch();
  unlaunched_ = &batch;
  batch.since_start.emplace();
  batch.shared.batch_number = batches_.fetch_add(1, std::memory_order_relaxed) + 1;
  batch.first = &waiter;
  int64_t cost = waiter.cost;
  auto end = queue_.begin() + 1;
  for (; end != queue_.end() && cost + (*end)->cost <= kBatchCost; ++end) {
    cost += (*end)->cost;
    end[-1]->next = *end;
  }
  queue_.erase(queue_.begin(), end);
  queued_cost_ -= cost;
  return &batch;
}

Batcher::Batch* Batcher::NextBatch() {
  const auto running = [](const Batch& batch) { return batch.since_start.has_value(); };
  if (unlaunched_ != nullptr) return nullptr;
  if (queued_cost_ < kOverlapCost && std::ranges::any_of(slots_, running)) return nullptr;
  auto* const free = std::ranges::find_if_not(slots_, running);
  return free == slots_.end() ? nullptr : free;
}

void Batcher::WakeHead() {
  if (!queue_.empty() && NextBatch() != nullptr) queue_.front()->wake.NotifyOne();
}

absl::Status Batcher::RunBatch(Batch& batch) {
  absl::Status status = Catching([&] {
    const size_t rows = Assemble(batch);
    const Stopwatch watch;
    absl::Status result = backend_.Run(batch.steps, [this] { NoteLaunch(); });
    const Nanoseconds time = watch.elapsed();
    for (Waiter* member = batch.first; member != nullptr; member = member->next) {
      member->times.backend = time;
    }
    observer_.OnBatch(rows, time);
    return result;
  });
  batch.shared.held.clear();
  if (status.ok() || batch.shared.work.feeds.empty()) return status;
  for (const Waiter* member = batch.first; member != nullptr; member = member->next) {
    for (const SourceUse& use : member->uses) use.source->OnFeedsFailed();
  }
  return status;
}

// Shared sources join here, on one thread and in row order, so that all rows see the same text.
size_t Batcher::Assemble(Batch& batch) {
  SharedWork& shared = batch.shared;
  shared.feed_allowance = kBatchFeeds;
  shared.work.Clear();
  batch.steps.clear();
  size_t rows = 0;
  for (Waiter* member = batch.first; member != nullptr; member = member->next) {
    member->times.queue = member->since_arrival.elapsed();
    batch.steps.push_back(member->work);
    const std::span<Row> own = member->work->rows;
    rows += own.size();
    shared.feed_allowance += own.size();
    for (const SourceUse& use : member->uses) {
      use.source->Join(shared, own.subspan(use.row_begin, use.row_end - use.row_begin));
    }
  }
  batch.steps.push_back(&shared.work);
  return rows;
}

void Batcher::NoteLaunch() {
  const MutexLock lock(mutex_);
  unlaunched_ = nullptr;
  WakeHead();
}

void Batcher::Finish(Batch& batch, const absl::Status& status) {
  const MutexLock lock(mutex_);
  batch.since_start.reset();
  if (unlaunched_ == &batch) unlaunched_ = nullptr;
  if (!absl::IsResourceExhausted(status)) fatal_error_.Update(status);
  // The next batch starts first: it is the longer wait.
  WakeHead();
  for (Waiter* member = batch.first; member != nullptr; member = member->next) {
    member->status = status;
    member->done = true;
    member->wake.NotifyOne();
  }
  batch_ended_.NotifyAll();
}

}  // namespace draftd
