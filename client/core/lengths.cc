#include "client/core/lengths.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace draftd::client::core {
namespace {

constexpr double kWeightOfNewest = 1.0 / 8;
constexpr int kPointsPerToken = 4;
// An average only nears zero, and a step with any draft at all takes slower kernels.
constexpr double kLeastGain = 0.01;
// The daemon multiplies a cost by the request's recent speed-up, which is seldom more than this.
constexpr double kHighSpeedUp = 4;
constexpr double kMostDraftCost = 0.05;

// `part` goes from 0 at the first value to 1 at the last.
double Interpolate(std::span<const double> values, double part) {
  const double at = std::min(part, 1.0) * (values.size() - 1);
  const auto below = static_cast<size_t>(at);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], at - below);
}

// Moves `curve` towards the running sums of `gains`, divided among `requests`.
void Follow(std::vector<double>& curve, int32_t width, std::span<const float> gains,
            size_t requests) {
  std::vector<double> sums(gains.size() + 1);
  std::inclusive_scan(gains.begin(), gains.end(), sums.begin() + 1, std::plus(), 0.0);
  const double weight = curve.empty() ? 1 : kWeightOfNewest;
  curve.resize(width * kPointsPerToken + 1);
  for (size_t point = 0; point < curve.size(); ++point) {
    const double part = static_cast<double>(point) / (curve.size() - 1);
    curve[point] = std::lerp(curve[point], Interpolate(sums, part) / requests, weight);
  }
}

// The draft tokens in a step, if none of its drafts is over `length`.
int64_t SizeAt(Lengths::Step step, int32_t length) {
  int64_t size = 0;
  for (const int32_t places : step.places) size += std::min(places, length);
  return size;
}

}  // namespace

void Lengths::Note(std::span<const uint64_t> ids, std::span<const float> chances) {
  if (ids.empty()) return;
  std::vector<float> probabilities(chances.size());
  std::vector<float> by_depth(width_);
  float path = 1;
  for (size_t i = 0; i < chances.size(); ++i) {
    const auto depth = static_cast<int32_t>(i % width_);
    path = chances[i] * (depth == 0 ? 1 : path);
    by_depth[depth] += probabilities[i] = depth < head_tokens_ ? 1 : path;
  }
  std::vector<float> likeliest = probabilities;
  std::ranges::sort(likeliest, std::greater());

  const std::lock_guard lock(mutex_);
  Follow(if_shared_, width_, likeliest, ids.size());
  Follow(if_even_, width_, by_depth, ids.size());
  last_ids_.assign(ids.begin(), ids.end());
  last_probabilities_ = std::move(probabilities);
}

std::vector<int32_t> Lengths::ChooseEach(const StepCosts& costs, Step step,
                                         std::span<const uint64_t> ids) {
  const std::lock_guard lock(mutex_);
  std::vector<int32_t> lengths;
  std::vector<std::pair<float, size_t>> offers;  // A token's probability, and its request.
  for (size_t request = 0; request < ids.size(); ++request) {
    lengths.push_back(std::min(step.places[request], head_tokens_));
    const size_t row = std::ranges::find(last_ids_, ids[request]) - last_ids_.begin();
    const bool known = row < last_ids_.size();
    for (int32_t depth = lengths.back(); depth < std::min(step.places[request], width_); ++depth) {
      offers.emplace_back(known ? last_probabilities_[row * width_ + depth] : 0, request);
    }
  }
  std::ranges::sort(offers, std::greater());
  const std::vector<int64_t> sizes = Totals(step);
  std::vector<double> gains = {static_cast<double>(sizes.front())};
  for (const auto& offer : offers) gains.push_back(gains.back() + offer.first);
  offers.resize(Choose(costs, step, sizes, gains));
  for (const auto& offer : offers) ++lengths[offer.second];
  return lengths;
}

int64_t Lengths::ChooseTotal(const StepCosts& costs, Step step) {
  const std::lock_guard lock(mutex_);
  const std::vector<int64_t> sizes = Totals(step);
  return sizes[Choose(costs, step, sizes, Expected(if_shared_, sizes, step))];
}

int32_t Lengths::ChooseEven(const StepCosts& costs, Step step, std::span<const int32_t> lengths) {
  const std::lock_guard lock(mutex_);
  std::vector<int64_t> sizes;
  for (const int32_t length : lengths) sizes.push_back(SizeAt(step, length));
  // Those past the most places all give the same step.
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return lengths[Choose(costs, step, sizes, Expected(if_even_, sizes, step))];
}

std::optional<float> Lengths::draft_cost() const {
  const std::lock_guard lock(mutex_);
  return draft_cost_;
}

int64_t Lengths::unprofitable_steps() const {
  const std::lock_guard lock(mutex_);
  return unprofitable_steps_;
}

std::vector<int64_t> Lengths::Totals(Step step) const {
  const int64_t least = SizeAt(step, head_tokens_);
  std::vector<int64_t> sizes(SizeAt(step, width_) - least + 1);
  std::iota(sizes.begin(), sizes.end(), least);
  return sizes;
}

std::vector<double> Lengths::Expected(const Curve& curve, std::span<const int64_t> sizes,
                                      Step step) const {
  std::vector<double> gains(sizes.size());
  if (curve.empty() || curve.back() < kLeastGain) return gains;
  const auto requests = static_cast<double>(step.places.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    gains[i] = requests * Interpolate(curve, sizes[i] / (requests * width_));
  }
  return gains;
}

size_t Lengths::Choose(const StepCosts& costs, Step step, std::span<const int64_t> sizes,
                       std::span<const double> gains) {
  const auto [best, least_probability] = costs.Choose(
      sizes, gains, {std::ssize(step.places), step.tokens - SizeAt(step, width_), step.context});
  draft_cost_ = std::min(least_probability / kHighSpeedUp, kMostDraftCost);
  if (sizes[best] == 0 && gains.back() > 0) ++unprofitable_steps_;
  return best;
}

}  // namespace draftd::client::core
