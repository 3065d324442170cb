// The scorer in floating point, which can learn.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "kernels/blend/scorer.h"
#include "tools/train/examples.h"

namespace draftd::train {

// Learns by Adam on log loss. Not thread-safe.
class Network {
 public:
  // Random weights, for inputs scaled by their spread in `sample`.
  Network(std::span<const Example* const> sample, std::mt19937_64& random);

  // Adds the example's gradient to the next update, and returns its loss.
  float Learn(const Example& example);
  void Update(float learning_rate);

  // The same function in the scorer's integers.
  blend::Weights Quantize() const;

 private:
  using Units = std::array<float, blend::kHiddenUnits>;
  // A row of units for each input, then the biases, then the output weights.
  using Parameters = std::array<Units, blend::kInputs + 2>;
  static constexpr int kBias = blend::kInputs;
  static constexpr int kOutput = blend::kInputs + 1;

  Units Forward(Units sums, std::span<const uint8_t> inputs, int first) const;
  void Backward(const Units& deltas, std::span<const uint8_t> inputs, int first);

  std::array<float, blend::kInputs> means_ = {};
  std::array<float, blend::kInputs> scales_ = {};
  Parameters weights_ = {};
  Parameters gradient_ = {};
  Parameters momentum_ = {};
  Parameters variance_ = {};
  float variance_decay_ = 1;
};

}  // namespace draftd::train
