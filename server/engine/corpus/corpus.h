// Text that many requests draft from.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "kernels/blend/corpus_ring.h"
#include "server/engine/corpus/log.h"
#include "server/engine/indexer.h"
#include "server/engine/observer.h"

namespace draftd {

// What a corpus takes for each token that it can hold, on the host and the back end together.
inline constexpr size_t kCorpusBytesPerToken = 24;

struct CorpusSpec {
  Backend* backend;
  Indexer* indexer;
  Heap host;
  Heap device;
  size_t max_lines;
  // The ring is rebuilt with new positions when they would pass this.
  uint64_t max_position = (uint64_t{1} << 31) - 1024;
  Observer* observer = &no_observer;
};

// How large a corpus's first ring is. A roomy one recalls old text better, and can take more. An
// exact one is for text that must fit again where it fitted before.
enum class Fit { kRoomy, kExact };

struct CorpusInfo {
  std::string name;
  std::string tokenizer_id;
  uint64_t tokens = 0;  // Separators and stored context included.
  size_t bytes = 0;
};

// What the corpora of one batch add to it.
struct CorpusBatch {
  uint64_t number = 0;
  size_t feed_allowance = 0;
  Work work;                                              // Feeds only.
  std::vector<std::shared_ptr<blend::CorpusRing>> rings;  // Kept alive until it has run.
};

// New text goes into the log at once. The ring follows: batches feed it a few lines at a time, and
// when it is too small a larger one is built on the indexer while it goes on serving. When the
// bound or the memory budget is reached, the oldest text goes. Thread-safe.
class Corpus {
 public:
  Corpus(const CorpusSpec& spec, std::string tokenizer_id);

  // If there is no memory for it even at the price of old text, the passage is dropped.
  void Publish(const Passage& passage);
  // Adds all the lines, or, if there is no memory to index them, none.
  absl::Status Load(CorpusLog lines, Fit fit = Fit::kRoomy);

  // Only for the caller who is about to run `batch`. Adds to it the feeds that bring the ring up to
  // date, and returns the ring as it is before them.
  blend::SourceView Bind(CorpusBatch& batch);
  // Forgets a ring whose contents are in doubt.
  void Discard();
  // Keeps the newest text that `bytes` can hold. The ring goes, and is built again when it is
  // needed.
  void ShrinkTo(size_t bytes);

  // The numbers of its oldest line and of the next that will come.
  std::pair<uint64_t, uint64_t> lines() const;
  // Whether later batches see all lines below that number.
  bool Shows(uint64_t end) const;
  // Returns when no build that has started is unfinished, with the error of one that failed.
  absl::Status AwaitBuild();

  // The text as it is now. It shares the lines, and keeps them from being freed.
  CorpusLog text() const;

  // Whether it has been bound or added to since the last call.
  bool TakeUsed() { return used_.exchange(false, std::memory_order_relaxed); }
  const std::string& tokenizer_id() const { return tokenizer_id_; }
  const MemoryBudget& budget() const { return *spec_.device.budget; }
  size_t bytes() const { return info().bytes; }
  // All but the name.
  CorpusInfo info() const;

 private:
  struct Ring {
    std::shared_ptr<blend::CorpusRing> lines;
    uint64_t origin = 0;  // The number of the line at position 0.
    uint64_t end = 0;
  };
  using Build = Indexer::Job<absl::StatusOr<Ring>>;

  size_t capacity() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t CapacityFor(size_t lines) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void KeepNewest(size_t lines, Eviction cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool NearsOverflow() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Only when it is bound, so that for callers who wait the ring's sizes do not depend on timing.
  void TakeBuild() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts a build if the ring cannot follow the log.
  void Maintain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status StartBuild() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUpText() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const CorpusSpec spec_;
  const std::string tokenizer_id_;
  std::atomic<bool> used_ = true;

  mutable Mutex mutex_;
  CorpusLog log_ ABSL_GUARDED_BY(mutex_);
  Ring ring_ ABSL_GUARDED_BY(mutex_);
  Fit fit_ ABSL_GUARDED_BY(mutex_) = Fit::kRoomy;
  std::shared_ptr<Build> build_ ABSL_GUARDED_BY(mutex_);
  uint64_t bound_batch_ ABSL_GUARDED_BY(mutex_) = 0;
  blend::SourceView bound_view_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
