#include "server/engine/corpus/evictor.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace draftd {
namespace {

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

void Evictor::MakeRoom(const MemoryBudget& full, size_t bytes, MemoryBudget::Purpose purpose) {
  const MutexLock lock(mutex_);
  if (full.Excess(bytes, purpose) == 0) return;
  const std::vector<std::shared_ptr<Corpus>> corpora = store_.ChargedTo(full);
  std::vector<size_t> sizes(corpora.size());
  std::ranges::transform(corpora, sizes.begin(), &Corpus::bytes);
  const size_t common = CommonSize(sizes, full.Excess(bytes, MemoryBudget::Purpose::kCorpus));
  for (size_t i = 0; i < corpora.size(); ++i) {
    if (sizes[i] > common) corpora[i]->ShrinkTo(common);
  }
  // A running batch holds on to the rings that it reads.
  batcher_.AwaitRunning();
}

}  // namespace draftd
