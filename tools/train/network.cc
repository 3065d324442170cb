#include "tools/train/network.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace draftd::train {

using blend::kOptions;

template <typename Inputs>
Network<Inputs>::Network(std::span<const Example* const> sample, std::mt19937_64& random)
    : first_(random), second_(random), output_(random) {
  for (int input = 0; input < Inputs::kCount; ++input) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (const Example* example : sample) {
      for (int option = 0; option < kOptions; ++option) {
        if (!blend::IsOption(option, example->candidates)) continue;
        const double value = input < Inputs::kPerOption
                                 ? example->inputs.options[option][input]
                                 : example->inputs.query[input - Inputs::kPerOption];
        count += 1;
        sum += value;
        squares += value * value;
      }
    }
    // Keeps an input that hardly varies from taking the whole range of a unit's 8-bit weights.
    constexpr double kLeastVariance = 400;
    means_[input] = static_cast<float>(sum / count);
    // One that is always zero teaches nothing, and gets weights of zero.
    if (sum == 0) continue;
    scales_[input] = static_cast<float>(
        1 / std::sqrt(squares / count - sum * sum / count / count + kLeastVariance));
  }
}

template <typename Inputs>
void Network<Inputs>::Normalise(std::span<const uint8_t> bytes, int first,
                                std::span<float> inputs) const {
  for (size_t i = 0; i < bytes.size(); ++i) {
    inputs[i] = (static_cast<float>(bytes[i]) - means_[first + i]) * scales_[first + i];
  }
}

template <typename Inputs>
auto Network<Inputs>::Forward(const Example& example) const -> Pass {
  const auto relu = [](auto sums) {
    for (float& sum : sums) sum = std::max(sum, 0.0F);
    return sums;
  };
  Pass pass;
  pass.logits.fill(-INFINITY);
  Normalise(example.inputs.query, Inputs::kPerOption, pass.query);
  const FirstUnits shared = first_.Forward(first_.bias(), pass.query, Inputs::kPerOption);
  for (int i = 0; i < kOptions; ++i) {
    if (!blend::IsOption(i, example.candidates)) continue;
    Option& option = pass.options[i];
    Normalise(example.inputs.options[i], 0, option.inputs);
    option.first = relu(first_.Forward(shared, option.inputs));
    option.second = relu(second_.Forward(second_.bias(), option.first));
    pass.logits[i] = output_.Forward({}, option.second)[0];
  }
  return pass;
}

template <typename Inputs>
DRAFTD_SIMD_CLONES float Network<Inputs>::Learn(const Example& example) {
  const Pass pass = Forward(example);
  const float top = std::ranges::max(pass.logits);
  std::array<float, kOptions> odds;
  float total = 0;
  for (int i = 0; i < kOptions; ++i) total += odds[i] = std::exp(pass.logits[i] - top);

  FirstUnits shared = {};
  for (int i = 0; i < kOptions; ++i) {
    if (!blend::IsOption(i, example.candidates)) continue;
    const Option& option = pass.options[i];
    const Output::Units error = {odds[i] / total - (i == example.right_option ? 1.0F : 0.0F)};
    output_.LearnWeights(error, option.second);
    const Second::Units second = output_.Backward(error, option.second);
    second_.LearnWeights(second, option.first);
    second_.LearnBias(second);
    const FirstUnits first = second_.Backward(second, option.first);
    first_.LearnWeights(first, option.inputs);
    for (int unit = 0; unit < blend::kFirstUnits; ++unit) shared[unit] += first[unit];
  }
  first_.LearnWeights(shared, pass.query, Inputs::kPerOption);
  first_.LearnBias(shared);
  return std::log(total) + top - pass.logits[example.right_option];
}

template <typename Inputs>
DRAFTD_SIMD_CLONES void Network<Inputs>::Update(float learning_rate) {
  first_.Update(learning_rate);
  second_.Update(learning_rate);
  output_.Update(learning_rate);
}

template <typename Inputs>
blend::NetworkOf<Inputs> Network<Inputs>::Quantize(std::span<const Example* const> sample) const {
  // What 1 stands for in each activation of the first layer, so that the largest fits a byte.
  FirstUnits steps;
  steps.fill(1e-3F);
  for (const Example* example : sample) {
    const Pass pass = Forward(*example);
    for (int i = 0; i < kOptions; ++i) {
      for (int unit = 0; blend::IsOption(i, example->candidates) && unit < blend::kFirstUnits;
           ++unit) {
        steps[unit] = std::max(steps[unit], pass.options[i].first[unit] / 255);
      }
    }
  }
  FirstUnits first_gains;
  std::ranges::transform(steps, first_gains.begin(), [](float step) { return 1 / step; });
  Second::Units second_gains;
  for (int unit = 0; unit < blend::kSecondUnits; ++unit) {
    second_gains[unit] =
        output_.weights_of(unit)[0] * std::numbers::log2e_v<float> * (1 << blend::kLogitBits);
  }
  return {first_.Quantize(means_, scales_, first_gains), second_.Quantize({}, steps, second_gains)};
}

template class Network<blend::Inputs>;
template class Network<blend::HeadInputs>;

}  // namespace draftd::train
