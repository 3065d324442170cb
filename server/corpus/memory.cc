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
  if (full.Excess(bytes, purpose) == 0) return;
  const Corpora corpora = ChargedTo(full);
  size_t held = 0;
  for (const auto& corpus : corpora) held += corpus->info().bytes;
  if (held < full.Excess(bytes, purpose)) return;
  ReleaseSpare(corpora, 0, full.Excess(bytes, kCorpus));
  if (full.Excess(bytes, purpose) > 0) EvictText(corpora, full.Excess(bytes, kCorpus));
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

void CorpusMemory::ReleaseSpare(const Corpora& corpora, size_t least, size_t wanted) {
  std::vector<std::pair<size_t, Corpus*>> spares;
  size_t total = 0;
  for (const auto& corpus : corpora) {
    total += spares.emplace_back(corpus->spare_bytes(), corpus.get()).first;
  }
  if (total < least) return;
  std::ranges::stable_sort(spares, std::greater(), &std::pair<size_t, Corpus*>::first);
  size_t freed = 0;
  for (const auto& [spare, corpus] : spares) {
    if (freed < wanted) freed += corpus->DropCounts();
  }
  for (const auto& [spare, corpus] : spares) {
    if (spare == 0 || freed >= wanted) return;
    const size_t left = corpus->spare_bytes();
    if (left > 0) corpus->ReleaseSpare();
    freed += left;
  }
}

void CorpusMemory::EvictText(const Corpora& corpora, size_t bytes) {
  std::vector<size_t> sizes(corpora.size());
  std::ranges::transform(corpora, sizes.begin(),
                         [](const auto& corpus) { return corpus->info().bytes; });
  const size_t common = CommonSize(sizes, bytes);
  for (size_t i = 0; i < corpora.size(); ++i) {
    if (sizes[i] > common) corpora[i]->ShrinkTo(common);
  }
}

}  // namespace draftd
