// The networks that turn a query's inputs into probabilities: two hidden layers of ReLUs give each
// option a logit, and a softmax follows. They are all integers, so any order of summing gives the
// same bits on any processor.
#pragma once

#include <cstdint>

#include "kernels/blend/inputs.h"
#include "kernels/runtime/lanes.h"

namespace draftd::blend {

inline constexpr int kFirstUnits = 64;
inline constexpr int kSecondUnits = 32;
// Logits are in powers of two, with this many bits after the point.
inline constexpr int kLogitBits = 10;
// The bits after the point of a unit's gain.
inline constexpr int kGainBits = 16;

// Each unit sums its bias and its weighted inputs, which are bytes, and passes on what is positive
// of that, times its gain.
template <int kUnits, int kFanIn>
struct alignas(16) Layer {
  // Within these bounds no sum overflows.
  static constexpr int32_t kMaxBias = 1 << 22;
  static constexpr int32_t kMaxGain = 1 << 18;

  int8_t weights[kUnits][kFanIn];
  int32_t bias[kUnits];
  int32_t gain[kUnits];
};

template <typename AnyInputs>
struct NetworkOf {
  Layer<kFirstUnits, AnyInputs::kCount> first;  // On an option's inputs, then the query's.
  Layer<kSecondUnits, kFirstUnits> second;      // The sum of its outputs is the logit.
};

// Names the networks' shapes, the meaning of their inputs, and where their candidates come from.
inline constexpr uint32_t kWeightsVersion = 4;

struct Weights {
  NetworkOf<Inputs> main;
  // Where a head has a forecast, this weighs it against the main network's probabilities. It thus
  // fits any main network, and a request with no head does not pay for it.
  NetworkOf<HeadInputs> head;
};

DRAFTD_HD int32_t UnitOutput(int32_t sum, int32_t gain) {
  return static_cast<int32_t>(int64_t{Max(sum, 0)} * gain >> kGainBits);
}

// The same, rounded to a byte for the next layer.
DRAFTD_HD uint8_t UnitActivation(int32_t sum, int32_t gain) {
  const int64_t rounded = int64_t{Max(sum, 0)} * gain + (1 << (kGainBits - 1));
  return static_cast<uint8_t>(Min(static_cast<int32_t>(rounded >> kGainBits), 255));
}

// 2^15 * 2^-deficit, within 0.3%.
DRAFTD_HD uint32_t SoftmaxWeight(uint32_t deficit) {
  const uint32_t whole = deficit >> kLogitBits;
  const uint32_t fraction = deficit & ((1U << kLogitBits) - 1);
  const uint32_t slope = 22000 - (5616 * fraction >> kLogitBits);
  return whole > 15 ? 0 : (32768 - (slope * fraction >> kLogitBits)) >> whole;
}

// Over the logits of the candidates and of kNoneOfThem. All lanes make one together.
template <typename Lanes = SingleLane>
class Softmax {
 public:
  DRAFTD_HD Softmax(const int32_t* logits, int candidates) {
    ForEachLane<Lanes>(kOptions, [&](int i) {
      if (IsOption(i, candidates)) top_ = Max(top_, Unsigned(logits[i]));
    });
    top_ = Lanes::Greatest(top_);
    ForEachLane<Lanes>(kOptions, [&](int i) {
      if (IsOption(i, candidates)) total_ += Weight(logits[i]);
    });
    total_ = Lanes::Sum(total_);
  }

  DRAFTD_HD uint32_t Probability(int32_t logit) const {
    return Min(SmallQuotient(Weight(logit) * kCertain, total_), kCertain - 1);
  }

 private:
  // In the same order.
  static DRAFTD_HD uint32_t Unsigned(int32_t logit) {
    return static_cast<uint32_t>(logit) + (1U << 31);
  }
  DRAFTD_HD uint32_t Weight(int32_t logit) const { return SoftmaxWeight(top_ - Unsigned(logit)); }

  uint32_t top_ = 0;
  uint32_t total_ = 0;
};

}  // namespace draftd::blend
