#include "server/corpus/store.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"

namespace draftd {
namespace {

absl::Status NoSuchCorpus(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("there is no corpus ", Quoted(name)));
}

}  // namespace

absl::Status CheckCorpusKey(const CorpusKey& key) {
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the length of the corpus name", std::ssize(key.name), 1, kMaxNameBytes));
  return CheckRange("the length of tokenizer_id", std::ssize(key.tokenizer_id), 0, kMaxNameBytes);
}

CorpusStore::CorpusStore(Backend& backend, Indexer& indexer, TenantBudgets& budgets,
                         const Limits& limits, Batcher& batcher, Observer& observer)
    : spec_{.backend = &backend,
            .indexer = &indexer,
            .counter = &counter_,
            .batcher = &batcher,
            .observer = &observer,
            .max_lines = limits.corpus_bytes / kCorpusBytesPerToken / blend::kLineTokens,
            .replicator = &replicator_},
      budgets_(budgets),
      limits_(limits),
      memory_([this] { return All(); }, batcher) {}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::Find(const CorpusKey& key, bool create) {
  const MutexLock lock(mutex_);
  DRAFTD_ASSIGN_OR_RETURN(auto corpus, Lookup(key));
  if (corpus || !create) return corpus;
  DRAFTD_ASSIGN_OR_RETURN(corpus, NewCorpus(key));
  Insert(corpus);
  return corpus;
}

std::shared_ptr<Corpus> CorpusStore::Get(const CorpusName& name) const {
  const MutexLock lock(mutex_);
  const auto found = corpora_.find(name);
  return found == corpora_.end() ? nullptr : found->second.corpus;
}

blend::Tag CorpusStore::NewTag() {
  constexpr blend::Tag kFirst = blend::kDocumentTag + 1;
  return kFirst + static_cast<blend::Tag>(tags_.fetch_add(1, std::memory_order_relaxed) %
                                          (UINT32_MAX - kFirst));
}

absl::StatusOr<std::shared_ptr<CorpusLoad>> CorpusStore::BeginLoad(const CorpusKey& key,
                                                                   bool restoring) {
  DRAFTD_RETURN_IF_ERROR(CheckCorpusKey(key));
  const MutexLock lock(mutex_);
  DRAFTD_RETURN_IF_ERROR(Lookup(key).status());
  DRAFTD_ASSIGN_OR_RETURN(MemoryBudget* const budget, budgets_.Of(key.tenant));
  std::erase_if(loads_, [](const auto& load) { return load.expired(); });
  auto load = std::make_shared<CorpusLoad>(key, memory_, *budget, spec_.max_lines, restoring);
  loads_.push_back(load);
  return load;
}

absl::StatusOr<CorpusInfo> CorpusStore::Commit(CorpusLoad& load, bool may_expire) {
  DRAFTD_RETURN_IF_ERROR(
      load.MarkLoaded(load.text().size(), load.stamp().value_or(Stamp{.time = WallTime()})));
  const auto add = [&](Corpus& corpus) {
    return memory_.Load(corpus, load.text(), may_expire, load.stamp());
  };
  DRAFTD_ASSIGN_OR_RETURN(const auto corpus, AddTo(load, add));
  // The text is in, so the load has succeeded. After a failed batch it is indexed again.
  Catching([&] { return corpus->AwaitIndexed(); }).IgnoreError();
  // A small load does not wait, since it changes the counts little and counting is slow.
  if (load.text().size() * blend::kLineTokens >= corpus->info().tokens / 64) corpus->AwaitCounts();
  return corpus->info();
}

absl::StatusOr<CorpusVersion> CorpusStore::Restore(CorpusLoad& load, bool may_expire,
                                                   const StreamPlace& place) {
  absl::StatusOr<CorpusVersion> version;
  const auto add = [&](Corpus& corpus) {
    version = memory_.Restore(corpus, load.text(), may_expire, place);
    return version.status();
  };
  DRAFTD_RETURN_IF_ERROR(AddTo(load, add).status());
  return version;
}

void CorpusStore::FinishRestoring() const {
  const std::vector<std::shared_ptr<Corpus>> corpora = All();
  for (const auto& corpus : corpora) corpus->StartIndexing();
  // Each takes up its index in the first batch that uses it.
  for (const auto& corpus : corpora) {
    corpus->AwaitCounts();
    corpus->AwaitBuild();
  }
}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::AddTo(
    CorpusLoad& load, absl::FunctionRef<absl::Status(Corpus&)> add) {
  load.charge_.Release();  // The corpus pays for the text from here on.
  // Adding can take long, so it is done without the lock. If the name has come or gone meanwhile,
  // it is done again.
  while (true) {
    std::shared_ptr<Corpus> corpus;
    bool listed = false;
    {
      const MutexLock lock(mutex_);
      if (load.dropped_) {
        return absl::AbortedError(
            absl::StrCat("corpus ", Quoted(load.key().name), " was dropped during the load"));
      }
      DRAFTD_ASSIGN_OR_RETURN(corpus, Lookup(load.key()));
      listed = corpus != nullptr;
      if (!listed) {
        DRAFTD_ASSIGN_OR_RETURN(corpus, NewCorpus(load.key()));
      }
    }
    if (absl::Status status = add(*corpus); !status.ok()) {
      if (corpus->closed()) continue;
      return status;
    }
    if (listed) return corpus;
    const MutexLock lock(mutex_);
    if (!load.dropped_ && !corpora_.contains(load.key().full_name()) &&
        std::ssize(corpora_) < limits_.corpora) {
      Insert(corpus);
      return corpus;
    }
  }
}

absl::Status CorpusStore::Drop(const std::string& name, const std::string& tenant) {
  std::shared_ptr<Corpus> dropped;
  bool loading = false;
  {
    const MutexLock lock(mutex_);
    const CorpusName full_name = {tenant, name};
    if (auto node = corpora_.extract(full_name)) dropped = std::move(node.mapped().corpus);
    for (const auto& weak : loads_) {
      const auto load = weak.lock();
      if (load && load->key().full_name() == full_name) loading |= !load->dropped_.exchange(true);
    }
  }
  if (dropped) dropped->Close();
  return dropped || loading ? absl::OkStatus() : NoSuchCorpus(name);
}

bool CorpusStore::DropBefore(const CorpusName& name, int64_t time) {
  const std::shared_ptr<Corpus> corpus = Get(name);
  if (!corpus || !memory_.DropBefore(*corpus, time)) return false;
  const MutexLock lock(mutex_);
  const auto found = corpora_.find(name);
  if (found != corpora_.end() && found->second.corpus->closed()) corpora_.erase(found);
  return true;
}

size_t CorpusStore::ExpireIdle(std::chrono::steady_clock::time_point now) {
  if (limits_.corpus_idle.count() == 0) return 0;
  std::vector<std::shared_ptr<Corpus>> expired;
  {
    const MutexLock lock(mutex_);
    for (auto next = corpora_.begin(); next != corpora_.end();) {
      const auto current = next++;
      Entry& entry = current->second;
      if (entry.corpus->TakeUsed()) {
        entry.last_used = now;
      } else if (now - entry.last_used >= limits_.corpus_idle && entry.corpus->Expire()) {
        expired.push_back(std::move(entry.corpus));
        corpora_.erase(current);
      }
    }
  }
  for (const auto& corpus : expired) corpus->Close();
  return expired.size();
}

std::vector<CorpusInfo> CorpusStore::List(const std::string& tenant) const {
  const MutexLock lock(mutex_);
  std::vector<CorpusInfo> infos;
  for (auto at = corpora_.lower_bound({tenant, ""});
       at != corpora_.end() && at->first.first == tenant; ++at) {
    infos.push_back(at->second.corpus->info());
  }
  return infos;
}

std::vector<std::shared_ptr<Corpus>> CorpusStore::All() const {
  std::vector<std::shared_ptr<Corpus>> corpora;
  const MutexLock lock(mutex_);
  corpora.reserve(corpora_.size());
  for (const auto& [name, entry] : corpora_) corpora.push_back(entry.corpus);
  return corpora;
}

size_t CorpusStore::size() const {
  const MutexLock lock(mutex_);
  return corpora_.size();
}

absl::StatusOr<CorpusCopy> CorpusStore::Copy(const CorpusName& name) const {
  const MutexLock lock(mutex_);
  const auto found = corpora_.find(name);
  if (found == corpora_.end()) return NoSuchCorpus(name.second);
  return found->second.corpus->Copy();
}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::Lookup(const CorpusKey& key) const {
  const auto found = corpora_.find(key.full_name());
  if (found == corpora_.end()) return nullptr;
  const std::string& tokenizer_id = found->second.corpus->key().tokenizer_id;
  if (tokenizer_id == key.tokenizer_id) return found->second.corpus;
  return absl::FailedPreconditionError(absl::StrCat("corpus ", Quoted(key.name),
                                                    " is for tokenizer ", Quoted(tokenizer_id),
                                                    ", not ", Quoted(key.tokenizer_id)));
}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::NewCorpus(const CorpusKey& key) const {
  if (std::ssize(corpora_) >= limits_.corpora) return LimitReached(limits_.corpora, "corpora");
  CorpusSpec spec = spec_;
  DRAFTD_ASSIGN_OR_RETURN(spec.budget, budgets_.Of(key.tenant));
  return std::make_shared<Corpus>(spec, key);
}

void CorpusStore::Insert(std::shared_ptr<Corpus> corpus) {
  Entry& entry = corpora_[corpus->key().full_name()];
  entry.corpus = std::move(corpus);
  generation_.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace draftd
