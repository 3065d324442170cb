#include "client/core/recent_drafts.h"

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

// `part` goes from 0 at the first value to 1 at the last.
double Interpolate(std::span<const double> values, double part) {
  const double at = std::min(part, 1.0) * (values.size() - 1);
  const auto below = static_cast<size_t>(at);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], at - below);
}

// Moves `curve` towards the running sums of `values`, divided among `requests`.
void Follow(std::vector<double>& curve, int32_t width, std::span<const float> values,
            size_t requests) {
  std::vector<double> sums(values.size() + 1);
  std::inclusive_scan(values.begin(), values.end(), sums.begin() + 1, std::plus(), 0.0);
  const double weight = curve.empty() ? 1 : kWeightOfNewest;
  curve.resize(width * kPointsPerToken + 1);
  for (size_t point = 0; point < curve.size(); ++point) {
    const double part = static_cast<double>(point) / (curve.size() - 1);
    curve[point] = std::lerp(curve[point], Interpolate(sums, part) / requests, weight);
  }
}

}  // namespace

void WriteChances(size_t length, std::span<const float> probabilities, std::span<float> chances) {
  const bool scored = !probabilities.empty() && probabilities.front() > 0;
  float path = 1;
  for (size_t i = 0; i < length; ++i) {
    chances[i] = scored ? probabilities[i] / std::max(path, 1e-9F) : 1;
    if (scored) path = probabilities[i];
  }
  std::ranges::fill(chances.subspan(length), 0.0F);
}

void RecentDrafts::Note(std::span<const uint64_t> ids, std::span<const float> chances) {
  ids_.assign(ids.begin(), ids.end());
  probabilities_.clear();
  likeliest_.clear();
  if (ids.empty()) return;
  std::vector<float> gain_by_depth(width_);
  std::vector<float> count_by_depth(width_);
  float path = 1;
  for (size_t i = 0; i < chances.size(); ++i) {
    const auto depth = static_cast<int32_t>(i % width_);
    path = chances[i] * (depth == 0 ? 1 : path);
    const float probability = probabilities_.emplace_back(path);
    if (!(probability > 0)) continue;
    gain_by_depth[depth] += probability;
    ++count_by_depth[depth];
    likeliest_.push_back(probability);
  }
  std::ranges::sort(likeliest_, std::greater());
  std::vector<float> likeliest = likeliest_;
  std::vector<float> counts(likeliest.size(), 1);
  likeliest.resize(chances.size());
  counts.resize(chances.size());
  Follow(if_shared_.gain, width_, likeliest, ids.size());
  Follow(if_shared_.drafted, width_, counts, ids.size());
  Follow(if_even_.gain, width_, gain_by_depth, ids.size());
  Follow(if_even_.drafted, width_, count_by_depth, ids.size());
}

Offer RecentDrafts::Expected(Split split, int64_t requests, int64_t places) const {
  const Curves& curves = split == Split::kShared ? if_shared_ : if_even_;
  if (curves.gain.empty() || curves.gain.back() < kLeastGain) return {places, 0, 0};
  const double part = static_cast<double>(places) / (requests * width_);
  return {places, requests * Interpolate(curves.drafted, part),
          requests * Interpolate(curves.gain, part)};
}

std::vector<RecentDrafts::Token> RecentDrafts::Ranked(std::span<const uint64_t> ids,
                                                      std::span<const int32_t> places) const {
  std::vector<Token> tokens;
  for (size_t request = 0; request < ids.size(); ++request) {
    const size_t row = std::ranges::find(ids_, ids[request]) - ids_.begin();
    if (row == ids_.size()) continue;
    for (int32_t depth = 0; depth < std::min(places[request], width_); ++depth) {
      const float probability = probabilities_[row * width_ + depth];
      if (probability > 0) tokens.push_back({probability, request});
    }
  }
  std::ranges::sort(tokens, std::greater(), &Token::probability);
  return tokens;
}

int64_t RecentDrafts::CountUpTo(int32_t length) const {
  int64_t count = 0;
  for (size_t i = 0; i < probabilities_.size(); ++i) {
    count += static_cast<int32_t>(i % width_) < length && probabilities_[i] > 0 ? 1 : 0;
  }
  return count;
}

}  // namespace draftd::client::core
