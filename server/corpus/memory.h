// Decides which corpora give up memory when the memory budget is full, and how much.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "server/corpus/corpus.h"

namespace draftd {

// Memory is taken back in this order:
//
// 1. Counts, and then spare capacity, from the corpora that have the most. No text is lost.
//    Requests and loads may both take them.
// 2. The oldest published text of the corpora that have the most, down to a common size, so that
// one
//    which has filled the daemon pays before any small one does. Only requests may take it, and
//    loaded text that is being restored.
//
// Loaded text is never taken.
//
// Thread-safe. No call may come from a batch, or under a corpus's lock.
class CorpusMemory {
 public:
  using Corpora = std::vector<std::shared_ptr<Corpus>>;

  // `list` returns all the corpora that there are.
  CorpusMemory(std::function<Corpora()> list, Batcher& batcher)
      : list_(std::move(list)), batcher_(batcher) {}

  // A MemoryBudget::Evict, for requests. It takes the budget back down to the share that corpora
  // may fill, so that it is not needed again soon. It takes nothing if all would not be enough.
  void MakeRoom(const MemoryBudget& full, size_t bytes, MemoryBudget::Purpose purpose);

  // Pays for text that is on its way into a corpus.
  absl::StatusOr<MemoryBudget::Charge> ChargeForLoad(MemoryBudget& budget, size_t bytes);
  // Adds all of `text` to the corpus or, if there is no memory for it, none.
  absl::Status Load(Corpus& corpus, const CorpusText& text, bool may_expire,
                    const std::optional<Stamp>& stamp);
  // These two are Corpus's.
  absl::StatusOr<CorpusVersion> Restore(Corpus& corpus, const CorpusText& text, bool may_expire,
                                        const StreamPlace& place);
  bool DropBefore(Corpus& corpus, int64_t time);

 private:
  // Frees about `wanted` of the budget's bytes; or nothing, if it could not free `least`.
  void Reclaim(const MemoryBudget& full, size_t least, size_t wanted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Corpora ChargedTo(const MemoryBudget& budget) const;
  // Frees spare capacity, other than `keeper`'s, if that can make room for `bytes` of corpus.
  void MakeRoomForLoad(const MemoryBudget& budget, size_t bytes, const Corpus* keeper)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees about `wanted` bytes; or nothing, if there are fewer than `least` to be had.
  // Returns how many.
  static size_t ReleaseSpare(const Corpora& corpora, size_t least, size_t wanted);
  static void EvictText(const Corpora& corpora, size_t bytes);

  const std::function<Corpora()> list_;
  Batcher& batcher_;
  // Two callers at once would each take enough for both, or take what the other had reserved.
  Mutex mutex_{kCorpusMemoryLock};
  // What the last look at a budget's corpora found. While they hold the same memory, a burst of
  // requests is refused without another look.
  struct Survey {
    const MemoryBudget* budget = nullptr;
    size_t corpus_bytes = 0;
    size_t reclaimable_bytes = 0;
  };
  Survey survey_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
