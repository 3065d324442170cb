// A corpus: text that many requests draft from, with the memory that it owns and its index.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "server/core/lock_order.h"
#include "server/core/observer.h"
#include "server/corpus/capacity.h"
#include "server/corpus/counts.h"
#include "server/corpus/index.h"
#include "server/corpus/replicator.h"
#include "server/schedule/batcher.h"

namespace draftd {

// What a corpus works with. All of it must outlive the corpus.
struct CorpusSpec {
  Backend* backend;
  Indexer* indexer;
  Indexer* counter;  // It builds counts.
  Batcher* batcher;
  MemoryBudget* budget;  // Its tenant's.
  Observer* observer;
  size_t max_lines;
  const std::atomic<Replicator*>* replicator = nullptr;  // Either pointer may be null.
  uint64_t max_position = (uint64_t{1} << 31) - 1024;
};

struct CorpusInfo {
  std::string name;
  std::string tokenizer_id;
  uint64_t tokens = 0;  // Separators and stored context included.
  size_t bytes = 0;     // That are charged to the memory budget.
};

// It differs whenever a corpus's contents do.
struct CorpusVersion {
  bool operator==(const CorpusVersion&) const = default;

  uint64_t id;  // Never that of another corpus in this process, nor the same after a drop.
  // The numbers of its oldest line, and of the next that will come.
  uint64_t begin;
  uint64_t end;
  bool may_expire;
};

// A corpus's contents at one moment. It shares the lines, and keeps them from being freed.
struct CorpusCopy {
  CorpusKey key;
  CorpusVersion version;
  CorpusText text;
  StreamPlace place;
};

// Text leaves only when there is more of it than the capacity holds, and the observer is told. The
// oldest published text goes first. Loaded text goes only for a later load, at the corpus's bound.
// Only CorpusMemory lowers a capacity. Thread-safe.
class Corpus final : public SharedSource, public std::enable_shared_from_this<Corpus> {
 public:
  Corpus(const CorpusSpec& spec, CorpusKey key);

  // Adds a request's output. If the corpus cannot grow, the passage takes the place of older
  // published text, or is turned away.
  void Publish(const Passage& passage);
  // The same for what another daemon's requests have published. It does not count as a use.
  void Receive(const Stamp& stamp, std::span<const blend::Line> lines);

  // These are as in StreamPlace.
  uint64_t LinesOf(uint64_t writer) const;
  int64_t oldest() const;
  StreamPositions positions() const;
  void SetPositions(const StreamPositions& positions);

  // For a start-up, once all corpora have their text: takes headroom, and starts to build the
  // index.
  void StartIndexing();

  // Returns when later batches see all the text that is here now, or indexing it has failed. It
  // takes as many batches as that needs, so other clients' steps go on between them.
  absl::Status AwaitIndexed();
  // Returns when the build of the index that is under way, if any, has ended.
  void AwaitBuild();
  // Returns when the counts are those of the text that is here now, or cannot be made.
  void AwaitCounts();

  void Join(SharedWork& batch, std::span<Row> rows) override;
  void OnFeedsFailed() override;

  // Frees everything. No batch that begins later drafts from it, whoever still points to it.
  void Close();
  bool closed() const { return closed_.load(std::memory_order_relaxed); }
  // Whether it has been drafted from or added to since the last call.
  bool TakeUsed() { return used_.exchange(false, std::memory_order_relaxed); }
  // False if a load has added to it, or is doing so. Otherwise it counts its text as lost and takes
  // no more, and Close must follow.
  bool Expire();

  const CorpusKey& key() const { return key_; }
  CorpusInfo info() const;
  CorpusVersion version() const;
  CorpusCopy Copy() const;
  // The tokens at `count` of its index's positions, with a separator wherever there is none.
  std::vector<Token> TextAt(int64_t first, size_t count) const;

 private:
  // It makes the calls from here to KeepPublished, one at a time.
  friend class CorpusMemory;

  // Gives an empty corpus its text, in the least memory and with no index yet. Published lines that
  // would keep loaded ones from fitting are evicted. Returns the version that has them all.
  absl::StatusOr<CorpusVersion> Restore(const CorpusText& text, bool may_expire, StreamPlace place);
  // As CorpusStore's. A corpus that keeps nothing is closed.
  bool DropBefore(int64_t time);
  // Adds all the lines, which are marked as loaded, or none. ABORTED if the corpus is closed.
  absl::Status Load(const CorpusText& added, bool may_expire, const std::optional<Stamp>& stamp);
  // How much more memory that would take, at the least.
  size_t BytesToLoad(size_t lines) const;
  // Memory that holds no text, and memory that holds published text.
  size_t spare_bytes() const;
  size_t published_bytes() const;
  // Returns how much memory that has freed.
  size_t DropCounts();
  // These two drop the index and the counts, which are built again when they are next needed.
  void ReleaseSpare();
  void KeepPublished(size_t bytes);

  // The two halves of Load. The first returns the size of the ring that must be allocated between
  // them, or zero, and leaves in `stale` any build that the new ring supersedes.
  absl::StatusOr<size_t> Reserve(size_t lines, std::shared_ptr<CorpusIndex::Build>& stale);
  absl::Status Commit(const CorpusText& added, bool may_expire, const std::optional<Stamp>& stamp,
                      absl::StatusOr<std::shared_ptr<blend::CorpusRing>> ring);

  // Sets the capacity to what `lines` returns under the lock, and waits until the rest is free.
  void Shrink(absl::FunctionRef<size_t()> lines);
  // Calls `append` if there is room for that many published lines, or may be made. Returns whether
  // it has added them. FitTextToCapacity must follow.
  bool AddPublished(size_t lines, absl::FunctionRef<absl::Status()> append)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether that many published lines can be added at no cost to loaded ones. It puts the lines
  // that would then leave first.
  bool MakeWayToPublish(size_t lines) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // How many lines would have to leave, if that many were added.
  size_t ExcessWith(size_t added) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t LinesWith(size_t added) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CorpusVersion VersionLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The one place where text is evicted. CorpusText::PutPublishedFirst must have come before.
  void FitTextToCapacity() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BuildIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReportLoss(Loss cause, size_t lines) const;
  void ReportIndexing(const absl::Status& status) const;

  const CorpusSpec spec_;
  const CorpusKey key_;
  std::atomic<bool> used_ = true;
  std::atomic<bool> closed_ = false;  // It is set only under the lock.

  mutable Mutex mutex_{kCorpusLock};
  uint64_t id_ ABSL_GUARDED_BY(mutex_);
  uint64_t writer_ ABSL_GUARDED_BY(mutex_);
  Capacity capacity_ ABSL_GUARDED_BY(mutex_);
  CorpusText text_ ABSL_GUARDED_BY(mutex_);
  StreamPlace place_ ABSL_GUARDED_BY(mutex_);
  uint64_t published_lines_ ABSL_GUARDED_BY(mutex_) = 0;  // That the replicator was given.
  CorpusIndex index_ ABSL_GUARDED_BY(mutex_);
  CorpusCounts counts_ ABSL_GUARDED_BY(mutex_);
  bool may_expire_ ABSL_GUARDED_BY(mutex_) = true;

  // A load that has been given memory, and has not added its lines yet.
  struct Reservation {
    size_t lines;
    size_t capacity_before;
  };
  std::optional<Reservation> reservation_ ABSL_GUARDED_BY(mutex_);

  // The last batch that it joined, and what that batch sees.
  uint64_t joined_batch_ ABSL_GUARDED_BY(mutex_) = 0;
  blend::SourceView joined_view_ ABSL_GUARDED_BY(mutex_);
  blend::CountsView joined_counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
