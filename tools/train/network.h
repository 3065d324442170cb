// One of the scorer's networks in floating point, which can learn.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>

#include "kernels/blend/scorer.h"
#include "tools/train/dense.h"
#include "tools/train/examples.h"

namespace draftd::train {

// Learns on log loss. Not thread-safe.
template <typename Inputs>
class Network {
 public:
  using Example = ExampleOf<Inputs>;

  // Random weights, for inputs scaled by their spread in `sample`.
  Network(std::span<const Example* const> sample, std::mt19937_64& random);

  // Adds the example's gradient to the next update, and returns its loss.
  float Learn(const Example& example);
  void Update(float learning_rate);

  // The same function in the scorer's integers, with ranges that suit `sample`.
  blend::NetworkOf<Inputs> Quantize(std::span<const Example* const> sample) const;

 private:
  using First = Dense<blend::kFirstUnits, Inputs::kCount>;
  using Second = Dense<blend::kSecondUnits, blend::kFirstUnits>;
  using Output = Dense<1, blend::kSecondUnits>;  // Its bias cancels in the softmax.

  using FirstUnits = typename First::Units;

  // Every value on the way to an example's logits.
  struct Option {
    std::array<float, Inputs::kPerOption> inputs;
    FirstUnits first;
    Second::Units second;
  };
  struct Pass {
    std::array<float, Inputs::kPerQuery> query;
    std::array<Option, blend::kOptions> options;
    std::array<float, blend::kOptions> logits;
  };

  Pass Forward(const Example& example) const;
  void Normalise(std::span<const uint8_t> bytes, int first, std::span<float> inputs) const;

  typename First::Inputs means_ = {};
  typename First::Inputs scales_ = {};
  First first_;
  Second second_;
  Output output_;
};

}  // namespace draftd::train
