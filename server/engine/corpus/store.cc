#include "server/engine/corpus/store.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/engine/checks.h"

namespace draftd {
namespace {

CorpusName NameOf(const CorpusKey& key) { return {key.tenant, key.name}; }

absl::Status NoSuchCorpus(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("there is no corpus ", Quoted(name)));
}

}  // namespace

absl::Status CheckCorpusKey(const CorpusKey& key) {
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the length of the corpus name", std::ssize(key.name), 1, kMaxNameBytes));
  return CheckRange("the length of tokenizer_id", std::ssize(key.tokenizer_id), 0, kMaxNameBytes);
}

CorpusStore::Load::Load(CorpusStore& store, CorpusKey key, const CorpusSpec& spec)
    : store_(store), key_(std::move(key)), lines_(spec.host) {}

absl::Status CorpusStore::Load::Add(const Passage& passage, int64_t vocab_size) {
  const size_t max_lines = store_.max_lines();
  if (passage.lines() > max_lines) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the document would take ", passage.lines() * blend::kLineTokens,
        " tokens with its separators, and a corpus holds ", max_lines * blend::kLineTokens));
  }
  DRAFTD_RETURN_IF_ERROR(CheckVocabSize(vocab_size));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(passage.context, vocab_size, "context"));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(passage.tokens, vocab_size, "tokens"));
  if (passage.tokens.empty()) return absl::OkStatus();
  DRAFTD_RETURN_IF_ERROR(lines_.Append(passage));
  lines_.KeepNewest(max_lines);
  return absl::OkStatus();
}

absl::StatusOr<CorpusInfo> CorpusStore::Load::Commit(const LoadOptions& options) {
  DRAFTD_ASSIGN_OR_RETURN(const auto corpus, store_.Splice(*this, options));
  DRAFTD_RETURN_IF_ERROR(store_.batcher_.Flush(corpus));
  CorpusInfo info = corpus->info();
  info.name = key_.name;
  return info;
}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::Splice(Load& load,
                                                            const LoadOptions& options) {
  const MutexLock lock(mutex_);
  if (load.dropped_) {
    return absl::AbortedError(
        absl::StrCat("corpus ", Quoted(load.key_.name), " was dropped during the load"));
  }
  const bool existed = corpora_.contains(NameOf(load.key_));
  DRAFTD_ASSIGN_OR_RETURN(Entry* const entry, FindEntry(load.key_, /*create=*/true));
  if (const absl::Status status = entry->corpus->Load(std::move(load.lines_), options.fit);
      !status.ok()) {
    if (!existed) corpora_.erase(NameOf(load.key_));
    return status;
  }
  entry->loaded |= !options.may_expire;
  return entry->corpus;
}

absl::StatusOr<CorpusStore::Entry*> CorpusStore::FindEntry(const CorpusKey& key, bool create) {
  if (const auto found = corpora_.find(NameOf(key)); found != corpora_.end()) {
    const std::string& tokenizer_id = found->second.corpus->tokenizer_id();
    if (tokenizer_id == key.tokenizer_id) return &found->second;
    return absl::FailedPreconditionError(absl::StrCat("corpus ", Quoted(key.name),
                                                      " is for tokenizer ", Quoted(tokenizer_id),
                                                      ", not ", Quoted(key.tokenizer_id)));
  }
  if (!create) return nullptr;
  if (std::ssize(corpora_) >= limits_.corpora) {
    return LimitReached(limits_.corpora, "corpora");
  }
  DRAFTD_ASSIGN_OR_RETURN(const CorpusSpec spec, SpecFor(key.tenant));
  return &(
      corpora_[NameOf(key)] = {.corpus = std::make_shared<Corpus>(spec, key.tokenizer_id),
                               .generation = generation_.fetch_add(1, std::memory_order_relaxed)});
}

absl::StatusOr<CorpusSpec> CorpusStore::SpecFor(const std::string& tenant) const {
  DRAFTD_ASSIGN_OR_RETURN(MemoryBudget* const budget, budgets_.Of(tenant));
  return CorpusSpec{.backend = &backend_,
                    .indexer = &indexer_,
                    .host = {&HostMemory(), budget, MemoryBudget::Purpose::kCorpus},
                    .device = {&backend_.memory(), budget, MemoryBudget::Purpose::kCorpus},
                    .max_lines = max_lines(),
                    .observer = &observer_};
}

absl::StatusOr<std::shared_ptr<Corpus>> CorpusStore::Find(const CorpusKey& key, bool create) {
  const MutexLock lock(mutex_);
  DRAFTD_ASSIGN_OR_RETURN(const Entry* const entry, FindEntry(key, create));
  return entry == nullptr ? nullptr : entry->corpus;
}

blend::Tag CorpusStore::NewTag() {
  constexpr blend::Tag kFirst = blend::kDocumentTag + 1;
  return kFirst + static_cast<blend::Tag>(tags_.fetch_add(1, std::memory_order_relaxed) %
                                          (UINT32_MAX - kFirst));
}

absl::StatusOr<std::shared_ptr<CorpusStore::Load>> CorpusStore::BeginLoad(const CorpusKey& key) {
  DRAFTD_RETURN_IF_ERROR(CheckCorpusKey(key));
  const MutexLock lock(mutex_);
  DRAFTD_RETURN_IF_ERROR(FindEntry(key, /*create=*/false).status());
  std::erase_if(loads_, [](const auto& load) { return load.expired(); });
  DRAFTD_ASSIGN_OR_RETURN(const CorpusSpec spec, SpecFor(key.tenant));
  std::shared_ptr<Load> load(new Load(*this, key, spec));
  loads_.push_back(load);
  return load;
}

absl::Status CorpusStore::Drop(const std::string& name, const std::string& tenant) {
  decltype(corpora_)::node_type dropped;  // Freed after the lock.
  const MutexLock lock(mutex_);
  dropped = corpora_.extract({tenant, name});
  bool found = !dropped.empty();
  for (const auto& weak : loads_) {
    if (const auto load = weak.lock(); load && NameOf(load->key_) == CorpusName(tenant, name)) {
      found |= !load->dropped_.exchange(true);
    }
  }
  return found ? absl::OkStatus() : NoSuchCorpus(name);
}

std::vector<CorpusInfo> CorpusStore::List(const std::string& tenant) const {
  const MutexLock lock(mutex_);
  std::vector<CorpusInfo> infos;
  for (auto at = corpora_.lower_bound({tenant, ""});
       at != corpora_.end() && at->first.first == tenant; ++at) {
    infos.emplace_back(at->second.corpus->info()).name = at->first.second;
  }
  return infos;
}

std::vector<std::shared_ptr<Corpus>> CorpusStore::ChargedTo(const MemoryBudget& budget) const {
  std::vector<std::shared_ptr<Corpus>> corpora;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : corpora_) {
    if (budget.Includes(entry.corpus->budget())) corpora.push_back(entry.corpus);
  }
  return corpora;
}

size_t CorpusStore::size() const {
  const MutexLock lock(mutex_);
  return corpora_.size();
}

CorpusVersion CorpusStore::Entry::version() const {
  const auto [begin, end] = corpus->lines();
  return {generation, begin, end, loaded};
}

absl::StatusOr<CorpusImage> CorpusStore::Image(const CorpusName& name) const {
  const MutexLock lock(mutex_);
  const auto found = corpora_.find(name);
  if (found == corpora_.end()) return NoSuchCorpus(name.second);
  const Corpus& corpus = *found->second.corpus;
  // The version first, so that it is no newer than the text.
  return CorpusImage{{name.second, corpus.tokenizer_id(), name.first},
                     !found->second.loaded,
                     found->second.version(),
                     corpus.text()};
}

std::map<CorpusName, CorpusVersion> CorpusStore::Versions() const {
  std::map<CorpusName, CorpusVersion> versions;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : corpora_) {
    versions.emplace_hint(versions.end(), name, entry.version());
  }
  return versions;
}

size_t CorpusStore::ExpireIdle(std::chrono::steady_clock::time_point now) {
  if (limits_.corpus_idle.count() == 0) return 0;
  std::vector<std::shared_ptr<Corpus>> expired;  // Freed after the lock.
  const MutexLock lock(mutex_);
  for (auto next = corpora_.begin(); next != corpora_.end();) {
    const auto current = next++;
    Entry& entry = current->second;
    if (entry.corpus->TakeUsed()) {
      entry.last_used = now;
    } else if (!entry.loaded && now - entry.last_used >= limits_.corpus_idle) {
      expired.push_back(std::move(entry.corpus));
      corpora_.erase(current);
    }
  }
  return expired.size();
}

}  // namespace draftd
