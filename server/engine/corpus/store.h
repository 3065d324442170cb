// An engine's corpora, by name.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "server/engine/batcher.h"
#include "server/engine/corpus/corpus.h"
#include "server/engine/tenants.h"

namespace draftd {

// Names a corpus, and says which vocabulary the caller's tokens are in.
struct CorpusKey {
  std::string name;
  std::string tokenizer_id;
  std::string tenant;
};

// Differs whenever a corpus's image does.
using CorpusVersion = std::tuple<uint64_t, uint64_t, uint64_t, bool>;

// A corpus's text at one moment.
struct CorpusImage {
  CorpusKey key;
  bool may_expire;
  CorpusVersion version;
  CorpusLog text;
};

struct LoadOptions {
  bool may_expire = false;  // As if requests had published the text.
  Fit fit = Fit::kRoomy;
};

// A tenant, and a name.
using CorpusName = std::pair<std::string, std::string>;

// INVALID_ARGUMENT for an empty name, or either part too long.
absl::Status CheckCorpusKey(const CorpusKey& key);

// Thread-safe.
class CorpusStore {
 public:
  // Documents on their way into a corpus. Nothing of them is there before Commit. Not thread-safe.
  class Load {
   public:
    // Checks the passage. One that is larger than a corpus can be is refused.
    absl::Status Add(const Passage& passage, int64_t vocab_size);
    // Makes the corpus if need be, and returns once every later draft sees the documents. ABORTED
    // if the corpus has been dropped since the load began. Call it once.
    absl::StatusOr<CorpusInfo> Commit(const LoadOptions& options = {});

   private:
    friend class CorpusStore;
    Load(CorpusStore& store, CorpusKey key, const CorpusSpec& spec);

    CorpusStore& store_;
    const CorpusKey key_;
    CorpusLog lines_;
    std::atomic<bool> dropped_ = false;
  };

  CorpusStore(Backend& backend, Indexer& indexer, TenantBudgets& budgets, const Limits& limits,
              Batcher& batcher, Observer& observer)
      : backend_(backend),
        indexer_(indexer),
        budgets_(budgets),
        limits_(limits),
        batcher_(batcher),
        observer_(observer) {}

  // Null if there is no such corpus and `create` is false. FAILED_PRECONDITION if it has another
  // tokenizer. Do not hold the pointer longer than a step, or a drop would free nothing.
  absl::StatusOr<std::shared_ptr<Corpus>> Find(const CorpusKey& key, bool create);
  // Rises whenever a corpus is made.
  uint64_t generation() const { return generation_.load(std::memory_order_relaxed); }
  // A tag for a running request's passages.
  blend::Tag NewTag();

  absl::StatusOr<std::shared_ptr<Load>> BeginLoad(const CorpusKey& key);
  // NOT_FOUND if there is neither such a corpus nor a load into one.
  absl::Status Drop(const std::string& name, const std::string& tenant = "");
  // In order of name.
  std::vector<CorpusInfo> List(const std::string& tenant = "") const;
  std::vector<std::shared_ptr<Corpus>> ChargedTo(const MemoryBudget& budget) const;
  size_t size() const;

  // NOT_FOUND if there is no such corpus.
  absl::StatusOr<CorpusImage> Image(const CorpusName& name) const;
  std::map<CorpusName, CorpusVersion> Versions() const;

  // Drops the corpora that no load has added to and nothing has used for Limits::corpus_idle, as
  // seen from one call to the next. Returns how many.
  size_t ExpireIdle(std::chrono::steady_clock::time_point now);

 private:
  struct Entry {
    CorpusVersion version() const;

    std::shared_ptr<Corpus> corpus;
    uint64_t generation = 0;
    bool loaded = false;
    std::chrono::steady_clock::time_point last_used;
  };

  absl::StatusOr<Entry*> FindEntry(const CorpusKey& key, bool create)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<Corpus>> Splice(Load& load, const LoadOptions& options);
  absl::StatusOr<CorpusSpec> SpecFor(const std::string& tenant) const;
  size_t max_lines() const {
    return limits_.corpus_bytes / kCorpusBytesPerToken / blend::kLineTokens;
  }

  Backend& backend_;
  Indexer& indexer_;
  TenantBudgets& budgets_;
  const Limits limits_;
  Batcher& batcher_;
  Observer& observer_;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<uint64_t> tags_ = 0;
  mutable Mutex mutex_;
  std::map<CorpusName, Entry> corpora_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<Load>> loads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
