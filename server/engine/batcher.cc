#include "server/engine/batcher.h"

#include "kernels/ngram/rule.h"

namespace draftd {
namespace {

// In units of about one token stored. A step that exceeds it runs alone.
constexpr int64_t kBatchCost = 1 << 18;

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
  if (AwaitTurn(waiter)) Finish(RunBatch());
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

// Corpora are bound here, by one thread and in row order, so that all rows see the same text.
absl::Status Batcher::RunBatch() {
  corpus_batch_.number = batches_.fetch_add(1, std::memory_order_relaxed) + 1;
  corpus_batch_.feed_allowance = kFeedLines;
  corpus_batch_.work.Clear();
  steps_.clear();
  size_t rows = 0;
  for (Waiter* member : members_) {
    member->times.queue = member->since_arrival.elapsed();
    steps_.push_back(member->work);
    rows += member->work->rows.size();
    corpus_batch_.feed_allowance += member->work->rows.size();
    for (const CorpusUse& use : member->uses) {
      const blend::SourceView view = use.corpus->Bind(corpus_batch_);
      for (size_t i = use.row_begin; i < use.row_end; ++i) {
        member->work->rows[i].blend.corpus = view;
      }
    }
  }
  steps_.push_back(&corpus_batch_.work);
  const Stopwatch watch;
  absl::Status status = backend_.Run(steps_);
  const Nanoseconds time = watch.elapsed();
  for (Waiter* member : members_) member->times.backend = time;
  observer_.OnBatch(rows, time);
  corpus_batch_.rings.clear();
  if (status.ok() || corpus_batch_.work.feeds.empty()) return status;
  for (const Waiter* member : members_) {
    for (const CorpusUse& use : member->uses) use.corpus->Discard();
  }
  return status;
}

size_t Batcher::queue_length() const {
  const MutexLock lock(mutex_);
  return queue_.size();
}

absl::Status Batcher::fatal_error() const {
  const MutexLock lock(mutex_);
  return fatal_error_;
}

std::chrono::steady_clock::duration Batcher::batch_age() const {
  const MutexLock lock(mutex_);
  return batch_start_ ? std::chrono::steady_clock::now() - *batch_start_ : std::chrono::seconds(0);
}

bool Batcher::AwaitTurn(Waiter& waiter) {
  const MutexLock lock(mutex_);
  queue_.push_back(&waiter);
  while (!waiter.done && queue_.front() != &waiter) waiter.wake.Wait(mutex_);
  if (waiter.done) return false;
  batch_start_ = std::chrono::steady_clock::now();
  members_.clear();
  int64_t cost = 0;
  for (Waiter* next : queue_) {
    cost += next->cost;
    if (cost > kBatchCost && !members_.empty()) break;
    members_.push_back(next);
  }
  return true;
}

void Batcher::Finish(const absl::Status& status) {
  const MutexLock lock(mutex_);
  batch_start_.reset();
  if (!absl::IsResourceExhausted(status)) fatal_error_.Update(status);
  const auto end = queue_.begin() + std::ssize(members_);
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
