#include "server/engine/batcher.h"

#include <algorithm>

#include "kernels/ngram/rule.h"

namespace draftd {
namespace {

// In units of about one token stored. A step that exceeds it runs alone.
constexpr int64_t kBatchCost = 1 << 18;
// About what fills a GPU. Less than that waits for the running batch to end: it would take as long
// as a full batch, and whoever came next would have to wait for both.
constexpr int64_t kOverlapCost = 24'000;

// Corpus lines that a batch may store, beyond one for each of its rows.
constexpr size_t kFeedLines = 128;

int64_t CostOf(const Work& work) {
  constexpr int64_t kRowCost = 32;
  constexpr int64_t kQueryCost = 8;
  constexpr int64_t kScannedTokensPerUnit = 64;
  auto cost = static_cast<int64_t>(work.payload.size());
  for (const Row& row : work.rows) {
    cost += kRowCost + (ngram::DraftsByScan(row) ? row.length / kScannedTokensPerUnit : 0);
    if (row.drafter == Drafter::kBlend) cost += kQueryCost * row.max_draft;
  }
  return cost;
}

}  // namespace

absl::Status Batcher::Run(Work& work, std::span<const CorpusUse> uses, BatchTimes* times) {
  Waiter waiter{.work = &work, .uses = uses, .cost = CostOf(work)};
  if (Batch* const batch = AwaitTurn(waiter)) Finish(*batch, RunBatch(*batch));
  if (times != nullptr) {
    times->queue += waiter.times.queue;
    times->backend += waiter.times.backend;
  }
  return waiter.status;
}

absl::Status Batcher::Flush(const std::shared_ptr<Corpus>& corpus) {
  const CorpusUse uses[] = {{corpus}};
  Work work;
  for (const uint64_t end = corpus->lines().second; !corpus->Shows(end);) {
    DRAFTD_RETURN_IF_ERROR(corpus->AwaitBuild());
    DRAFTD_RETURN_IF_ERROR(Run(work, uses));
  }
  return absl::OkStatus();
}

void Batcher::AwaitRunning() {
  const MutexLock lock(mutex_);
  const uint64_t last = batches();
  for (const Batch& batch : slots_) {
    while (batch.since_start && batch.corpora.number <= last) batch_ended_.Wait(mutex_);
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
  batch.corpora.number = batches_.fetch_add(1, std::memory_order_relaxed) + 1;
  batch.members.clear();
  int64_t cost = 0;
  for (Waiter* next : queue_) {
    if (cost + next->cost > kBatchCost && !batch.members.empty()) break;
    cost += next->cost;
    batch.members.push_back(next);
  }
  queue_.erase(queue_.begin(), queue_.begin() + std::ssize(batch.members));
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

// Corpora are bound here, by one thread and in row order, so that all rows see the same text.
absl::Status Batcher::RunBatch(Batch& batch) {
  CorpusBatch& corpora = batch.corpora;
  corpora.feed_allowance = kFeedLines;
  corpora.work.Clear();
  batch.steps.clear();
  size_t rows = 0;
  for (Waiter* member : batch.members) {
    member->times.queue = member->since_arrival.elapsed();
    batch.steps.push_back(member->work);
    rows += member->work->rows.size();
    corpora.feed_allowance += member->work->rows.size();
    for (const CorpusUse& use : member->uses) {
      const blend::SourceView view = use.corpus->Bind(corpora);
      for (size_t i = use.row_begin; i < use.row_end; ++i) {
        member->work->rows[i].blend.corpus = view;
      }
    }
  }
  batch.steps.push_back(&corpora.work);
  const Stopwatch watch;
  absl::Status status = backend_.Run(batch.steps, [this] { NoteLaunch(); });
  const Nanoseconds time = watch.elapsed();
  for (Waiter* member : batch.members) member->times.backend = time;
  observer_.OnBatch(rows, time);
  corpora.rings.clear();
  if (status.ok() || corpora.work.feeds.empty()) return status;
  for (const Waiter* member : batch.members) {
    for (const CorpusUse& use : member->uses) use.corpus->Discard();
  }
  return status;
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
  for (Waiter* member : batch.members) {
    member->status = status;
    member->done = true;
    member->wake.NotifyOne();
  }
  batch_ended_.NotifyAll();
}

}  // namespace draftd
