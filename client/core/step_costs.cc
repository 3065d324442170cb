#include "client/core/step_costs.h"

#include <algorithm>
#include <cmath>

namespace draftd::client::core {
namespace {

constexpr size_t kFittedSteps = 64;
// At the most, the likeliest drafts are still tried, so that a wrong estimate corrects itself.
constexpr double kLeastCost = 0.005;
constexpr double kMostCost = 0.25;

double Median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

}  // namespace

StepCosts::StepCosts(const std::map<int64_t, double>& timings, int64_t most_tokens,
                     double seconds_per_context_token, std::vector<int64_t> graph_sizes)
    : seconds_per_context_token_(seconds_per_context_token) {
  // A size that was slower than a larger one was held up, or else is not worth choosing.
  std::map<int64_t, double> curve = timings;
  const auto [largest, longest] = *curve.rbegin();
  double least = longest;
  for (auto at = curve.rbegin(); at != curve.rend(); ++at) {
    at->second = least = std::min(least, at->second);
  }
  // Neighbouring sizes differ by too little to give a slope through the noise.
  double slope = 0;
  if (auto half = curve.upper_bound(largest / 2); half != curve.begin()) {
    --half;
    slope = (longest - half->second) / (largest - half->first);
  }
  if (!graph_sizes.empty() && graph_sizes.back() < largest) {
    graph_sizes.push_back(curve.upper_bound(graph_sizes.back())->first);
  }
  for (int64_t tokens = 0; tokens <= most_tokens; ++tokens) {
    const auto graph = std::ranges::lower_bound(graph_sizes, tokens);
    const int64_t padded = graph == graph_sizes.end() ? tokens : *graph;
    const auto above = curve.lower_bound(padded);
    if (above == curve.end()) {
      seconds_.push_back(longest + slope * (padded - largest));
    } else if (above == curve.begin()) {
      seconds_.push_back(above->second);
    } else {
      const auto [size, seconds] = *std::prev(above);
      const double share = static_cast<double>(padded - size) / (above->first - size);
      seconds_.push_back(std::lerp(seconds, above->second, share));
    }
  }
}

StepCosts::Choice StepCosts::Choose(std::span<const int64_t> sizes, std::span<const double> gains,
                                    Load load) const {
  // A prefill makes a step long without making time any cheaper, so the worth of a second is what
  // the engine would make of it while only decoding.
  const double reading = load.context * seconds_per_context_token_;
  double worth = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const double seconds = Seconds(load.requests + sizes[i]) + reading;
    worth = std::max(worth, (load.requests + gains[i]) / seconds);
  }
  const auto price = [&](size_t i) { return worth * Seconds(load.other_tokens + sizes[i]); };
  size_t best = 0;
  double cheapest = sizes.size() > 1 ? INFINITY : 0;
  for (size_t i = 1; i < sizes.size(); ++i) {
    if (gains[i] - price(i) > gains[best] - price(best)) best = i;
    cheapest = std::min(cheapest, (price(i) - price(0)) / (sizes[i] - sizes[0]));
  }
  // A token that would pay is still cut if likelier ones fill the step. How likely those are is
  // steady in a large batch, and for one request it says nothing of the next step.
  const size_t next = best + 1;
  const double first_cut =
      next < sizes.size() ? (gains[next] - gains[best]) / (sizes[next] - sizes[best]) : 0;
  return {best, std::max(cheapest, first_cut * (1 - 1 / std::sqrt(load.requests)))};
}

double StepCosts::Seconds(int64_t tokens) const {
  return seconds_[std::clamp<int64_t>(tokens, 0, std::ssize(seconds_) - 1)];
}

void LearnedCost::Add(int32_t draft_tokens, double seconds) {
  steps_.emplace_back(draft_tokens, seconds);
  if (steps_.size() > kFittedSteps) steps_.pop_front();
  if (++count_ % (kFittedSteps / 4) == 0 && steps_.size() == kFittedSteps) Fit();
}

// Theil and Sen's line, which a step that was held up does not move.
void LearnedCost::Fit() {
  std::vector<double> values;
  for (const auto& [more, longer] : steps_) {
    for (const auto& [fewer, shorter] : steps_) {
      if (more > fewer) values.push_back((longer - shorter) / (more - fewer));
    }
  }
  if (values.empty()) return;
  const double slope = Median(values);
  values.clear();
  for (const auto& [tokens, seconds] : steps_) values.push_back(seconds - slope * tokens);
  value_ = std::clamp(slope / std::max(Median(values), 1e-9), kLeastCost, kMostCost);
}

}  // namespace draftd::client::core
