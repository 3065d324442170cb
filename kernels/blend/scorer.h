// The network that turns a query's inputs into probabilities: one hidden layer of ReLUs gives each
// option a logit, and a softmax follows. It is all integers, so any order of summing gives the same
// bits on any processor.
#pragma once

#include <cstdint>

#include "kernels/blend/inputs.h"

namespace draftd::blend {

inline constexpr int kHiddenUnits = 64;
// Logits are in powers of two, with this many bits after the point.
inline constexpr int kLogitBits = 10;
inline constexpr int kOutputShift = 14;

struct alignas(16) Weights {
  // Within these bounds no sum overflows.
  static constexpr int32_t kMaxBias = 1 << 22;
  static constexpr int32_t kMaxOutput = 1 << 15;

  int8_t hidden[kHiddenUnits][kInputs];  // An option's inputs, then the query's.
  int32_t bias[kHiddenUnits];
  int32_t output[kHiddenUnits];
};

// A hidden unit's part of a logit, from the sum of its bias and its weighted inputs.
DRAFTD_HD int32_t UnitOutput(int32_t sum, int32_t output_weight) {
  return static_cast<int32_t>(int64_t{Max(sum, 0)} * output_weight >> kOutputShift);
}

// 2^15 * 2^-deficit, within 0.3%.
DRAFTD_HD uint32_t SoftmaxWeight(uint32_t deficit) {
  const uint32_t whole = deficit >> kLogitBits;
  const uint32_t fraction = deficit & ((1U << kLogitBits) - 1);
  const uint32_t slope = 22000 - (5616 * fraction >> kLogitBits);
  return whole > 15 ? 0 : (32768 - (slope * fraction >> kLogitBits)) >> whole;
}

DRAFTD_HD bool IsOption(int option, int candidates) {
  return option < candidates || option == kNoneOfThem;
}

// The probability of `option`, from the logits of the candidates and of kNoneOfThem.
DRAFTD_HD uint32_t Probability(const int32_t* logits, int candidates, int option) {
  int32_t top = logits[kNoneOfThem];
  DRAFTD_UNROLL
  for (int i = 0; i < kCandidates; ++i) {
    if (i < candidates) top = Max(top, logits[i]);
  }
  const auto weight = [&](int i) {
    return SoftmaxWeight(static_cast<uint32_t>(top) - static_cast<uint32_t>(logits[i]));
  };
  uint32_t total = 0;
  DRAFTD_UNROLL
  for (int i = 0; i < kOptions; ++i) {
    if (IsOption(i, candidates)) total += weight(i);
  }
  return Min(weight(option) * kCertain / total, kCertain - 1);
}

}  // namespace draftd::blend
