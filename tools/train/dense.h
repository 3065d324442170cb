// One layer of the scorer in floating point.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <span>
#include <type_traits>
#include <utility>

#include "kernels/blend/scorer.h"
#include "tools/train/optimizers.h"

namespace draftd::train {

template <int kUnits, int kFanIn>
class Dense {
 public:
  using Units = std::array<float, kUnits>;
  using Inputs = std::array<float, kFanIn>;

  explicit Dense(std::mt19937_64& random) {
    for (Units& row : weights_) {
      for (float& weight : row) weight = (static_cast<float>(random() % 2001) - 1000) * 1.4e-4F;
    }
  }

  const Units& bias() const { return weights_[kFanIn]; }
  const Units& weights_of(int input) const { return weights_[input]; }

  // Adds `inputs`, which are the layer's from `first` on, to `sums`.
  Units Forward(Units sums, std::span<const float> inputs, int first = 0) const {
    for (size_t i = 0; i < inputs.size(); ++i) AddScaled(sums, inputs[i], weights_[first + i]);
    return sums;
  }

  // `deltas` is the gradient of the loss by each unit's sum. Taken by value, which tells the
  // compiler that it is no row of this layer.
  void LearnWeights(Units deltas, std::span<const float> inputs, int first = 0) {
    for (size_t i = 0; i < inputs.size(); ++i) AddScaled(gradient_[first + i], inputs[i], deltas);
  }
  void LearnBias(Units deltas) { AddScaled(gradient_[kFanIn], 1, deltas); }

  // The gradient by the sums of the layer before, whose ReLUs gave `inputs`.
  Inputs Backward(const Units& deltas, const Inputs& inputs) const {
    Inputs back = {};
    for (int unit = 0; unit < kUnits; ++unit) {
      if (deltas[unit] != 0) AddScaled(back, deltas[unit], transposed_[unit]);
    }
    for (int i = 0; i < kFanIn; ++i) back[i] = inputs[i] > 0 ? back[i] : 0;
    return back;
  }

  void Update(float learning_rate) {
    constexpr float kWeightDecay = 0.01F;
    const Matrix gradient = std::exchange(gradient_, {});
    const auto step = [&](int row, const Units& direction) {
      for (float& weight : weights_[row]) weight *= 1 - learning_rate * kWeightDecay;
      AddScaled(weights_[row], -learning_rate, direction);
    };
    const auto rows = std::span(gradient).template first<kFanIn>();
    const auto directions = optimizer_.Directions(rows);
    for (int row = 0; row < kFanIn; ++row) step(row, directions[row]);
    step(kFanIn, bias_optimizer_.Directions(std::span(gradient).template last<1>())[0]);
    for (int unit = 0; unit < kUnits; ++unit) {
      for (int i = 0; i < kFanIn; ++i) transposed_[unit][i] = weights_[i][unit];
    }
  }

  // The layer in integers. A byte b of input i stands for (b - centres[i]) * scales[i], and unit
  // u's output is multiplied by gains[u].
  blend::Layer<kUnits, kFanIn> Quantize(const Inputs& centres, const Inputs& scales,
                                        const Units& gains) const {
    const auto round = [](double value, double bound) {
      return static_cast<int32_t>(std::lround(std::clamp(value, -bound, bound)));
    };
    blend::Layer<kUnits, kFanIn> layer = {};
    for (int unit = 0; unit < kUnits; ++unit) {
      double step = 1e-9;  // What 1 stands for in this unit's sum.
      for (int i = 0; i < kFanIn; ++i) {
        step = std::max(step, std::abs(weights_[i][unit] * scales[i]) / 127.0);
      }
      // The centres go into the bias after rounding, so that the rounding errors average to
      // nothing.
      double sum = bias()[unit] / step;
      for (int i = 0; i < kFanIn; ++i) {
        const int32_t weight = round(weights_[i][unit] * scales[i] / step, 127);
        layer.weights[unit][i] = static_cast<int8_t>(weight);
        sum -= weight * static_cast<double>(centres[i]);
      }
      layer.bias[unit] = round(sum, layer.kMaxBias);
      layer.gain[unit] = round(gains[unit] * step * (1 << blend::kGainBits), layer.kMaxGain);
    }
    return layer;
  }

 private:
  // A row of units for each input, and then the biases.
  using Matrix = std::array<Units, kFanIn + 1>;

  alignas(64) Matrix weights_;
  alignas(64) Matrix gradient_ = {};
  alignas(64) std::array<Inputs, kUnits> transposed_ = {};  // As of the last update.
  std::conditional_t<kUnits == 1, Adam<kFanIn, kUnits>, Muon<kFanIn, kUnits>> optimizer_;
  Adam<1, kUnits> bias_optimizer_;
};

}  // namespace draftd::train
