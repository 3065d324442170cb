#include "tools/train/network.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace draftd::train {

using blend::kHiddenUnits;
using blend::kInputs;
using blend::kOptionInputs;
using blend::kOptions;

Network::Network(std::span<const Example* const> sample, std::mt19937_64& random) {
  for (int input = 0; input < kInputs; ++input) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (const Example* example : sample) {
      for (int option = 0; option < kOptions; ++option) {
        if (!blend::IsOption(option, example->candidates)) continue;
        const double value = input < kOptionInputs ? example->inputs.options[option][input]
                                                   : example->inputs.query[input - kOptionInputs];
        count += 1;
        sum += value;
        squares += value * value;
      }
    }
    // Keeps an input that hardly varies from taking the whole range of a unit's 8-bit weights.
    constexpr double kLeastVariance = 400;
    means_[input] = static_cast<float>(sum / count);
    scales_[input] = static_cast<float>(
        1 / std::sqrt(squares / count - sum * sum / count / count + kLeastVariance));
  }
  for (Units& row : weights_) {
    for (float& weight : row) weight = (static_cast<float>(random() % 2001) - 1000) * 1.4e-4F;
  }
}

Network::Units Network::Forward(Units sums, std::span<const uint8_t> inputs, int first) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const float input = (static_cast<float>(inputs[i]) - means_[first + i]) * scales_[first + i];
    const Units& row = weights_[first + i];
    for (int unit = 0; unit < kHiddenUnits; ++unit) sums[unit] += input * row[unit];
  }
  return sums;
}

void Network::Backward(const Units& deltas, std::span<const uint8_t> inputs, int first) {
  const Units local = deltas;  // So that the compiler knows it is no row of the gradient.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const float input = (static_cast<float>(inputs[i]) - means_[first + i]) * scales_[first + i];
    Units& row = gradient_[first + i];
    for (int unit = 0; unit < kHiddenUnits; ++unit) row[unit] += input * local[unit];
  }
}

DRAFTD_SIMD_CLONES float Network::Learn(const Example& example) {
  const Units shared = Forward(weights_[kBias], example.inputs.query, kOptionInputs);
  std::array<Units, kOptions> hidden;
  std::array<float, kOptions> logits;
  logits.fill(-INFINITY);
  for (int option = 0; option < kOptions; ++option) {
    if (!blend::IsOption(option, example.candidates)) continue;
    hidden[option] = Forward(shared, example.inputs.options[option], 0);
    for (float& sum : hidden[option]) sum = std::max(sum, 0.0F);
    logits[option] = 0;
    for (int unit = 0; unit < kHiddenUnits; ++unit)
      logits[option] += hidden[option][unit] * weights_[kOutput][unit];
  }
  const float top = std::ranges::max(logits);
  std::array<float, kOptions> odds;
  float total = 0;
  for (int option = 0; option < kOptions; ++option)
    total += odds[option] = std::exp(logits[option] - top);

  Units shared_deltas = {};
  for (int option = 0; option < kOptions; ++option) {
    if (!blend::IsOption(option, example.candidates)) continue;
    const float error = odds[option] / total - (option == example.right_option ? 1.0F : 0.0F);
    Units deltas;
    for (int unit = 0; unit < kHiddenUnits; ++unit) {
      const float delta = error * weights_[kOutput][unit];
      gradient_[kOutput][unit] += error * hidden[option][unit];
      deltas[unit] = hidden[option][unit] > 0 ? delta : 0;
      shared_deltas[unit] += deltas[unit];
    }
    Backward(deltas, example.inputs.options[option], 0);
  }
  Backward(shared_deltas, example.inputs.query, kOptionInputs);
  for (int unit = 0; unit < kHiddenUnits; ++unit) gradient_[kBias][unit] += shared_deltas[unit];
  return std::log(total) + top - logits[example.right_option];
}

DRAFTD_SIMD_CLONES void Network::Update(float learning_rate) {
  constexpr float kMomentumDecay = 0.9F;
  constexpr float kVarianceDecay = 0.999F;
  constexpr float kWeightDecay = 0.02F;
  // Keeps the averages of a dead unit from decaying into denormal numbers, which are slow.
  constexpr float kTiny = 1e-12F;
  variance_decay_ = std::max(variance_decay_ * kVarianceDecay, kTiny);
  const float correction = 1 / (1 - variance_decay_);
  for (size_t row = 0; row < weights_.size(); ++row) {
    for (int unit = 0; unit < kHiddenUnits; ++unit) {
      const float gradient = std::exchange(gradient_[row][unit], 0) + kTiny;
      float& momentum = momentum_[row][unit];
      float& variance = variance_[row][unit];
      float& weight = weights_[row][unit];
      momentum += (1 - kMomentumDecay) * (gradient - momentum);
      variance += (1 - kVarianceDecay) * (gradient * gradient - variance);
      weight -= learning_rate *
                (momentum / (std::sqrt(variance * correction) + 1e-6F) + kWeightDecay * weight);
    }
  }
}

blend::Weights Network::Quantize() const {
  constexpr double kLogitUnit =
      std::numbers::log2e * (1 << (blend::kLogitBits + blend::kOutputShift));
  const auto round = [](double value, double bound) {
    return static_cast<int32_t>(std::lround(std::clamp(value, -bound, bound)));
  };
  blend::Weights integers = {};
  for (int unit = 0; unit < kHiddenUnits; ++unit) {
    double step = 1e-9;  // What 1 stands for in this unit's sum.
    for (int input = 0; input < kInputs; ++input) {
      step = std::max(step, std::abs(weights_[input][unit] * scales_[input]) / 127.0);
    }
    // The means go into the bias after rounding, so that the rounding errors average to nothing.
    double bias = weights_[kBias][unit] / step;
    for (int input = 0; input < kInputs; ++input) {
      const int32_t weight = round(weights_[input][unit] * scales_[input] / step, 127);
      integers.hidden[unit][input] = static_cast<int8_t>(weight);
      bias -= weight * static_cast<double>(means_[input]);
    }
    integers.bias[unit] = round(bias, blend::Weights::kMaxBias);
    integers.output[unit] =
        round(weights_[kOutput][unit] * step * kLogitUnit, blend::Weights::kMaxOutput);
  }
  return integers;
}

}  // namespace draftd::train
