// Takes memory back from corpora when requests need it.
#pragma once

#include "base/mutex.h"
#include "server/engine/batcher.h"
#include "server/engine/corpus/store.h"

namespace draftd {

// The largest corpora lose their oldest text, down to a common size, so one that has filled the
// daemon pays before any small one does. Thread-safe.
class Evictor {
 public:
  Evictor(const CorpusStore& store, Batcher& batcher) : store_(store), batcher_(batcher) {}

  // A MemoryBudget::Evict. It frees enough to take the budget back to what corpora may fill, so
  // that it is not needed again soon. Not to be called from a batch, or for a corpus.
  void MakeRoom(const MemoryBudget& full, size_t bytes, MemoryBudget::Purpose purpose);

 private:
  const CorpusStore& store_;
  Batcher& batcher_;
  Mutex mutex_;  // Two callers at once would each evict enough for both.
};

}  // namespace draftd
