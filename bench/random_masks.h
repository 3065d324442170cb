// Masks that allow a given share of the tokens, for the benchmarks.
#pragma once

#include <algorithm>
#include <random>
#include <span>

#include "base/status_macros.h"
#include "kernels/matrix/matrix.h"

namespace draftd::bench {

// On the host. Each token is allowed with the same chance.
inline absl::StatusOr<Matrix> RandomMasks(int64_t rows, int64_t vocab_size, int percent) {
  DRAFTD_ASSIGN_OR_RETURN(Matrix masks,
                          Matrix::OnHost(Dtype::kInt32, rows, CeilDiv<int64_t>(vocab_size, 32)));
  const std::span words(reinterpret_cast<uint32_t*>(masks.view().data),
                        rows * masks.view().columns);
  std::mt19937 random(percent);
  std::ranges::generate(words, [&]() -> uint32_t {
    return percent == 50 ? random() : percent < 50 ? 0 : ~0U;
  });
  if (percent % 50 == 0) return masks;
  std::geometric_distribution<size_t> gap(std::min(percent, 100 - percent) / 100.0);
  for (size_t bit = gap(random); bit < 32 * words.size(); bit += 1 + gap(random)) {
    words[bit / 32] ^= 1U << bit % 32;
  }
  return masks;
}

}  // namespace draftd::bench
