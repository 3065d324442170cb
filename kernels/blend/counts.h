// Looking a context up in a corpus's counts, and mixing what its lengths say.
#pragma once

#include <cstdint>

#include "kernels/batch/count_layout.h"

namespace draftd::blend {

// Names the context of one order that ends at `end`.
class CountKey {
 public:
  DRAFTD_HD CountKey(const Token* end, int order) {
    DRAFTD_UNROLL
    for (int i = 1; i <= ContextLength(kCountOrders - 1); ++i) {
      if (i > ContextLength(order)) continue;  // A fixed bound keeps the GPU's code short.
      hash_ = (hash_ + static_cast<uint32_t>(end[-i]) + 1) * 0x9e3779b97f4a7c15;
      hash_ ^= hash_ >> 32;
    }
  }

  DRAFTD_HD uint32_t Set(uint32_t set_count) const {
    return static_cast<uint32_t>((hash_ >> 32) * set_count >> 32);
  }
  DRAFTD_HD uint16_t check() const { return static_cast<uint16_t>(hash_ >> 8); }

 private:
  uint64_t hash_ = 0;
};

// A zeroed record if the context has none.
DRAFTD_HD CountRecord FindRecord(const CountsView& counts, const Token* end, int order) {
  if (counts.set_count == 0) return {};
  const CountKey key(end, order);
  const CountSet set = counts.sets[key.Set(counts.set_count)];
  if (set.records[0].check == key.check()) return set.records[0];
  return set.records[1].check == key.check() ? set.records[1] : CountRecord{};
}

// A token's mixed probability is the sum, over the orders, of its share times this weight. That is
// what the longer contexts have left over, as a fraction of 2^16.
DRAFTD_HD uint32_t MixingWeight(const CountRecord* records, int order) {
  uint32_t weight = 1 << 16;
  DRAFTD_UNROLL
  for (int longer = kCountOrders - 1; longer > 0; --longer) {
    if (longer > order) weight = weight * (256 - records[longer].confidence) >> 8;
  }
  return weight;
}

}  // namespace draftd::blend
