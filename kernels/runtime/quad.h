// Sixteen aligned bytes of any array, which is the most that a GPU thread moves at once.
#pragma once

#include <cstdint>

#include "kernels/common/portable.h"

namespace draftd {

inline constexpr uint32_t kQuadBytes = 16;

struct __attribute__((may_alias, aligned(kQuadBytes))) Quad {
  uint32_t words[4];
};

DRAFTD_HD Quad LoadQuad(const void* array, uint32_t index) {
  return static_cast<const Quad*>(array)[index];
}

DRAFTD_HD void StoreQuad(void* array, uint32_t index, const Quad& quad) {
  static_cast<Quad*>(array)[index] = quad;
}

// Among the first kCount of the `aligned` words.
template <int kCount>
DRAFTD_HD uint32_t CountGreater(const uint32_t* aligned, uint32_t value) {
  uint32_t count = 0;
  DRAFTD_UNROLL
  for (int first = 0; first < kCount; first += 4) {
    const Quad quad = LoadQuad(aligned, first / 4);
    DRAFTD_UNROLL
    for (int i = 0; i < 4; ++i) count += first + i < kCount && quad.words[i] > value ? 1 : 0;
  }
  return count;
}

}  // namespace draftd
