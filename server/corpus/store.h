// All of a daemon's corpora, by name: finding, making, loading and dropping them.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "server/core/tenants.h"
#include "server/corpus/corpus.h"
#include "server/corpus/load.h"
#include "server/corpus/memory.h"

namespace draftd {

// INVALID_ARGUMENT for an empty name, or either part too long.
absl::Status CheckCorpusKey(const CorpusKey& key);

// Thread-safe.
class CorpusStore {
 public:
  CorpusStore(Backend& backend, Indexer& indexer, TenantBudgets& budgets, const Limits& limits,
              Batcher& batcher, Observer& observer);

  // Null if there is no such corpus and `create` is false. FAILED_PRECONDITION if it has another
  // tokenizer.
  absl::StatusOr<std::shared_ptr<Corpus>> Find(const CorpusKey& key, bool create);
  // Null if there is no such corpus.
  std::shared_ptr<Corpus> Get(const CorpusName& name) const;
  // Rises whenever a corpus is made.
  uint64_t generation() const { return generation_.load(std::memory_order_relaxed); }
  // A tag for a running request's passages.
  blend::Tag NewTag();

  absl::StatusOr<std::shared_ptr<CorpusLoad>> BeginLoad(const CorpusKey& key,
                                                        bool restoring = false);
  // Makes the corpus if need be, adds the load's text, and returns once every later draft sees it.
  // After an error nothing of it is there. ABORTED if the corpus has been dropped since the load
  // began. With `may_expire`, the load does not keep the corpus from expiring. Call it once.
  absl::StatusOr<CorpusInfo> Commit(CorpusLoad& load, bool may_expire = false);

  // For a start-up. Restore commits a load as a new corpus, in the least memory, so that all which
  // fitted before fit again. It returns the version that has all of the load. FinishRestoring then
  // gives them headroom, and waits for their indexes.
  absl::StatusOr<CorpusVersion> Restore(CorpusLoad& load, bool may_expire,
                                        const StreamPlace& place = {});
  void FinishRestoring() const;

  // No draft that starts after it returns comes from the corpus. NOT_FOUND if there is neither such
  // a corpus nor a load into one.
  absl::Status Drop(const std::string& name, const std::string& tenant = "");
  // For a drop that was made at that time, perhaps long ago. A corpus that is older keeps only the
  // loads that were made since, and is gone if there are none. It forgets its position and every
  // other writer, so that what was published since can be received again. Returns whether there was
  // such a corpus. Loads that are on their way are not affected.
  bool DropBefore(const CorpusName& name, int64_t time);
  // Drops the corpora that no load has added to and nothing has used for Limits::corpus_idle, as
  // seen from one call to the next. Returns how many.
  size_t ExpireIdle(std::chrono::steady_clock::time_point now);

  // In order of name.
  std::vector<CorpusInfo> List(const std::string& tenant = "") const;
  std::vector<std::shared_ptr<Corpus>> All() const;
  size_t size() const;
  // NOT_FOUND if there is no such corpus.
  absl::StatusOr<CorpusCopy> Copy(const CorpusName& name) const;
  size_t max_corpora() const { return limits_.corpora; }
  // Of one corpus.
  size_t max_lines() const { return spec_.max_lines; }

  // Null for none. One that is replaced must outlive the calls that are in progress.
  void SetReplicator(Replicator* replicator) { replicator_ = replicator; }
  // Tells it that a request has named the corpus.
  void NoteUse(const CorpusKey& key) const {
    if (Replicator* const replicator = replicator_) replicator->OnUse(key);
  }

  CorpusMemory& memory() { return memory_; }

 private:
  struct Entry {
    std::shared_ptr<Corpus> corpus;
    std::chrono::steady_clock::time_point last_used;
  };

  // Null if there is no such corpus.
  absl::StatusOr<std::shared_ptr<Corpus>> Lookup(const CorpusKey& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // One that is not listed yet, if there is a place for it.
  absl::StatusOr<std::shared_ptr<Corpus>> NewCorpus(const CorpusKey& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Insert(std::shared_ptr<Corpus> corpus) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Calls `add` with the load's corpus. A new corpus is listed only if that succeeds.
  absl::StatusOr<std::shared_ptr<Corpus>> AddTo(CorpusLoad& load,
                                                absl::FunctionRef<absl::Status(Corpus&)> add);

  std::atomic<Replicator*> replicator_ = nullptr;
  // A thread of their own, since counting a large corpus would hold long prompts up.
  Indexer counter_{1};
  const CorpusSpec spec_;  // All but the budget.
  TenantBudgets& budgets_;
  const Limits limits_;
  CorpusMemory memory_;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<uint64_t> tags_ = 0;
  mutable Mutex mutex_{kCorpusStoreLock};
  std::map<CorpusName, Entry> corpora_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<CorpusLoad>> loads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
