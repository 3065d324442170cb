// The CPU's mask kernel. Like rules.h, it uses no library.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/mask/row.h"

namespace draftd::mask {

// A table, because SIMD has a compare for elements of every size, but not a shift by a vector.
template <typename Bits>
inline constexpr auto kBitOfLane = [] {
  std::array<Bits, std::numeric_limits<Bits>::digits> bits = {};
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = Bits{1} << i;
  return bits;
}();

// Written with no branch and a fixed count, so that it compiles to a few vector selects.
template <typename Format, typename Bits = typename Format::Bits>
void MaskWord(uint32_t word, Bits* __restrict logits) {
  constexpr int kLanes = kBitOfLane<Bits>.size();
  for (int first = 0; first < kWordBits; first += kLanes) {
    const auto bits = static_cast<Bits>(word >> first);
#pragma GCC unroll 1
    for (int i = 0; i < kLanes; ++i) {
      const Bits keep = (bits & kBitOfLane<Bits>[i]) != 0 ? ~Bits{0} : 0;
      logits[first + i] = (logits[first + i] & keep) | (Format::kMinusInfinity & ~keep);
    }
  }
}

template <typename Format>
bool MaskRow(const Plan& plan, const Row& mask) {
  auto* logits = static_cast<typename Format::Bits*>(mask.logits());
  const auto words = static_cast<int32_t>(plan.in_order() ? plan.columns / kWordBits : 0);
  uint32_t kept = 0;
  for (int32_t i = 0; i < words; ++i, logits += kWordBits) {
    const uint32_t word = mask.Word(i);
    kept |= word;
    if (word == 0) {
      std::fill_n(logits, kWordBits, Format::kMinusInfinity);
    } else if (word != ~0U) {
      MaskWord<Format>(word, logits);
    }
  }
  for (int64_t column = words * kWordBits; column < plan.columns; ++column) {
    kept |= static_cast<uint32_t>(mask.MaskColumn<Format>(plan, column));
  }
  return kept != 0;
}

// The job is on the host, and has been checked.
template <typename Job>
void MaskRows(const Job& job) {
  const Plan plan(job);
  DispatchType(job.logits.dtype, [&]<typename Format>(Format) {
    for (uint32_t row = 0; row < job.logits.rows; ++row) {
      const Row mask(plan, row);
      const bool has_allowed = mask.skipped() || MaskRow<Format>(plan, mask);
      if (has_allowed && job.has_allowed != nullptr) job.has_allowed[row] = 1;
    }
  });
}

}  // namespace draftd::mask
