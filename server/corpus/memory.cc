#include "server/corpus/memory.h"

#include <algorithm>
#include <utility>

namespace draftd {
namespace {

constexpr MemoryBudget::Purpose kCorpus = MemoryBudget::Purpose::kCorpus;

// The size to cut the largest down to, so that they lose `excess` in all.
size_t CommonSize(std::vector<size_t> sizes, size_t excess) {
  std::ranges::sort(sizes, std::greater());
  sizes.push_back(0);
  size_t sum = 0;
  for (size_t count = 1; count < sizes.size(); ++count) {
    sum += sizes[count - 1];
    if (sum >= excess + count * sizes[count]) return (sum - excess) / count;
  }
  return 0;
}

}  // namespace

void CorpusMemory::MakeRoom(const MemoryBudget& full, size_t bytes, MemoryBudget::Purpose purpose) {
  const MutexLock lock(mutex_);
  Reclaim(full, full.Excess(bytes, purpose), full.Excess(bytes, kCorpus));
}

void CorpusMemory::Reclaim(const MemoryBudget& full, size_t least, size_t wanted) {
  const bool surveyed = survey_.budget == &full && survey_.corpus_bytes == full.corpus_bytes();
  if (least == 0 || (surveyed && survey_.reclaimable_bytes < least)) return;
  const Corpora corpora = ChargedTo(full);
  survey_ = {&full, full.corpus_bytes()};
  for (const auto& corpus : corpora) {
    survey_.reclaimable_bytes += corpus->spare_bytes() + corpus->published_bytes();
  }
  if (survey_.reclaimable_bytes < least) return;
  const size_t freed = ReleaseSpare(corpora, 0, wanted);
  if (freed < least) EvictText(corpora, wanted - freed);
  // A running batch holds on to the rings that it reads.
  batcher_.AwaitRunning();
}

absl::StatusOr<MemoryBudget::Charge> CorpusMemory::ChargeForLoad(MemoryBudget& budget,
                                                                 size_t bytes) {
  if (budget.Room(kCorpus) >= bytes) return budget.TakeIfFree(bytes, kCorpus);
  const MutexLock lock(mutex_);
  MakeRoomForLoad(budget, bytes, nullptr);
  return budget.TakeIfFree(bytes, kCorpus);
}

absl::Status CorpusMemory::Load(Corpus& corpus, const CorpusText& text, bool may_expire,
                                const std::optional<Stamp>& stamp) {
  const MutexLock lock(mutex_);
  if (const size_t bytes = corpus.BytesToLoad(text.size()); bytes > 0) {
    MakeRoomForLoad(*corpus.spec_.budget, bytes, &corpus);
  }
  return corpus.Load(text, may_expire, stamp);
}

// After a crash, files may still hold published text that had made way for this.
absl::StatusOr<CorpusVersion> CorpusMemory::Restore(Corpus& corpus, const CorpusText& text,
                                                    bool may_expire, const StreamPlace& place) {
  const MutexLock lock(mutex_);
  for (const MemoryBudget* level = corpus.spec_.budget; level != nullptr; level = level->whole()) {
    const size_t excess = level->Excess(text.loaded_lines() * Capacity::kBytesPerLine, kCorpus);
    Reclaim(*level, excess, excess);
  }
  return corpus.Restore(text, may_expire, place);
}

bool CorpusMemory::DropBefore(Corpus& corpus, int64_t time) {
  const MutexLock lock(mutex_);
  return corpus.DropBefore(time);
}

CorpusMemory::Corpora CorpusMemory::ChargedTo(const MemoryBudget& budget) const {
  Corpora corpora = list_();
  std::erase_if(corpora,
                [&](const auto& corpus) { return !budget.Includes(*corpus->spec_.budget); });
  return corpora;
}

void CorpusMemory::MakeRoomForLoad(const MemoryBudget& budget, size_t bytes, const Corpus* keeper) {
  for (const MemoryBudget* level = &budget; level != nullptr; level = level->whole()) {
    const size_t excess = level->Excess(bytes, kCorpus);
    if (excess == 0) continue;
    Corpora corpora = ChargedTo(*level);
    std::erase_if(corpora, [&](const auto& corpus) { return corpus.get() == keeper; });
    // A little more, so that the next small load need not look at every corpus again.
    ReleaseSpare(corpora, excess, excess + level->limit_bytes() / 64);
    batcher_.AwaitRunning();
  }
}

size_t CorpusMemory::ReleaseSpare(const Corpora& corpora, size_t least, size_t wanted) {
  std::vector<std::pair<size_t, Corpus*>> spares;
  size_t total = 0;
  for (const auto& corpus : corpora) {
    total += spares.emplace_back(corpus->spare_bytes(), corpus.get()).first;
  }
  if (total < least) return 0;
  std::ranges::stable_sort(spares, std::greater(), &std::pair<size_t, Corpus*>::first);
  size_t freed = 0;
  for (const auto& [spare, corpus] : spares) {
    if (freed < wanted) freed += corpus->DropCounts();
  }
  for (const auto& [spare, corpus] : spares) {
    if (spare == 0 || freed >= wanted) break;
    const size_t left = corpus->spare_bytes();
    if (left > 0) corpus->ReleaseSpare();
    freed += left;
  }
  return freed;
}

void CorpusMemory::EvictText(const Corpora& corpora, size_t bytes) {
  std::vector<size_t> sizes(corpora.size());
  std::ranges::transform(corpora, sizes.begin(),
                         [](const auto& corpus) { return corpus->published_bytes(); });
  const size_t common = CommonSize(sizes, bytes);
  for (size_t i = 0; i < corpora.size(); ++i) {
    if (sizes[i] > common) corpora[i]->KeepPublished(common);
  }
}

}  // namespace draftd
