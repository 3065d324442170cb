#include "client/core/step_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace draftd::client::core {
namespace {

// Where the filter keeps each part of the sum. The curve has a point at 1, 2 and 4 tokens, and
// from 8 on it has four in each doubling. Batches are grouped by doublings.
enum Shared : uint8_t { kLevel, kNoGraph, kContext, kFirstPoint };
enum OfGroup : uint8_t { kOffset, kAnyDrafts, kPlaces, kFillers, kSkipped, kGroupSize };
constexpr size_t kPoints = 48;
constexpr size_t kGroups = 11;
constexpr size_t kFirstGroup = kFirstPoint + kPoints;
constexpr size_t kSize = kFirstGroup + kGroups * kGroupSize;

// The first guess: that many tokens in a step, or in its histories, double its time.
constexpr double kGuessedSeconds = 0.01;
constexpr double kDoublingTokens = 400;
constexpr double kDoublingContext = 150'000;

// These are all of logarithms, so 0.1 is about 10%.
constexpr double kFirstNoise = 0.05 * 0.05;
constexpr double kLeastNoise = 0.005 * 0.005;
constexpr double kNewestInNoise = 1.0 / 32;
constexpr double kDriftOverNoise = 0.1;
constexpr double kForgottenInAStep = 1.0 / 16000;
// An error of more deviations than this is a surprise, which may mean that the engine has changed.
constexpr double kSurprise = 3;
constexpr double kForgottenInASurprise = 0.02;

double Square(double value) { return value * value; }

double PointOf(int64_t tokens) {
  if (tokens <= 8) return std::log2(std::max<int64_t>(tokens, 1));
  const int doublings = std::bit_width(static_cast<uint64_t>(tokens)) - 4;
  const double point = 3 + 4 * doublings + 4 * (std::ldexp(tokens, -3 - doublings) - 1);
  return std::min<double>(point, kPoints - 1);
}

size_t GroupOf(const StepShape& step) {
  const size_t group =
      std::bit_width(static_cast<uint64_t>(std::max<int64_t>(step.requests - 1, 0)));
  return kFirstGroup + std::min(group, kGroups - 1) * kGroupSize;
}

// The curve is mostly smooth. But matrix products go up in cost by steps, so it is rough too.
double CovarianceOfPoints(size_t one, size_t other) {
  const auto doublings = [](double point) { return point < 3 ? point : 3 + (point - 3) / 4; };
  const double apart = std::abs(doublings(one) - doublings(other));
  return Square(0.3) * std::exp(-Square(apart / 2.5) / 2) + Square(0.05) * std::exp(-apart / 2);
}

const std::vector<double>& Prior() {
  static const std::vector<double> prior = [] {
    constexpr std::array<double, kFirstPoint> kShared = {0.3, 0.3, 0.3};
    constexpr std::array<double, kGroupSize> kOfGroup = {0.15, 0.05, 0.05, 0.15, 0.2};
    std::vector<double> covariance(kSize * kSize);
    for (size_t i = 0; i < kSize; ++i) {
      double* const row = &covariance[i * kSize];
      if (i < kFirstPoint) {
        row[i] = Square(kShared[i]);
      } else if (i < kFirstGroup) {
        for (size_t point = 0; point < kPoints; ++point) {
          row[kFirstPoint + point] = CovarianceOfPoints(i - kFirstPoint, point);
        }
      } else {
        row[i] = Square(kOfGroup[(i - kFirstGroup) % kGroupSize]);
      }
    }
    return covariance;
  }();
  return prior;
}

}  // namespace

StepCosts::StepCosts(std::vector<int64_t> graph_sizes)
    : graph_sizes_(std::move(graph_sizes)), filter_(kSize, Prior()), noise_(kFirstNoise) {}

void StepCosts::Learn(const StepShape& step, double seconds) {
  if (!(seconds > 0) || !std::isfinite(seconds)) return;
  const Terms terms = TermsOf(step);
  const double value = std::log(seconds) - terms.guess;
  const double error = value - filter_.Mean(terms.sum);
  // The first step may be off the guess by any factor, and that says nothing of the curve.
  filter_.Drift(kLevel, std::exchange(has_learned_, true) ? kDriftOverNoise * noise_ : 1e4);
  const double expected = filter_.Variance(terms.sum) + noise_;
  const double excess = std::max(Square(error / kSurprise) - expected, 0.0);
  if (excess > 0) {
    filter_.Forget(kForgottenInASurprise);
    // Nothing makes a step shorter by accident, so it is the level that has changed, or was wrong.
    if (error < 0) filter_.Drift(kLevel, excess);
    // Or else drafts cost far more than was thought, which the next step with any will show.
    if (error < 0 && step.places == 0) filter_.Drift(GroupOf(step) + kAnyDrafts, excess);
  }
  filter_.Observe(terms.sum, value, noise_ + (error > 0 ? Square(kSurprise) * excess : 0));
  filter_.Forget(kForgottenInAStep);
  const double over_expected = std::min(Square(error) / expected, Square(kSurprise));
  noise_ = std::max(noise_ * std::lerp(1.0, over_expected, kNewestInNoise), kLeastNoise);
}

double StepCosts::Seconds(const StepShape& step) const {
  const Terms terms = TermsOf(step);
  return std::exp(terms.guess + filter_.Mean(terms.sum));
}

double StepCosts::Doubt(const StepShape& one, const StepShape& other) const {
  const Terms first = TermsOf(one);
  std::array<KalmanFilter::Term, 2 * first.sum.size()> difference = {};
  auto* next = std::ranges::copy(first.sum, difference.begin()).out;
  for (const auto [index, weight] : TermsOf(other).sum) *next++ = {index, -weight};
  return std::sqrt(filter_.Variance(difference));
}

double StepCosts::TokenOverFiller(const StepShape& step) const {
  const std::array<KalmanFilter::Term, 1> slope = {{{GroupOf(step) + kFillers, 1}}};
  const double least = filter_.Mean(slope) - 2 * std::sqrt(filter_.Variance(slope));
  return std::max(least, 0.0) / (step.other_tokens + step.drafted + 1);
}

StepCosts::Terms StepCosts::TermsOf(const StepShape& step) const {
  const auto others = static_cast<double>(std::max<int64_t>(step.other_tokens, 1));
  const int64_t tokens = step.other_tokens + step.places;
  const auto graph = std::ranges::lower_bound(graph_sizes_, tokens);
  const int64_t padded = graph == graph_sizes_.end() ? tokens : *graph;
  const double point = PointOf(padded);
  const size_t below = std::min(static_cast<size_t>(point), kPoints - 2);
  const double context = step.context / kDoublingContext;
  const size_t group = GroupOf(step);
  return {std::log(kGuessedSeconds * (1 + padded / kDoublingTokens + context)),
          {{{kLevel, 1},
            {kNoGraph, graph == graph_sizes_.end() ? 1.0 : 0.0},
            {kContext, std::log1p(context)},
            {kFirstPoint + below, below + 1 - point},
            {kFirstPoint + below + 1, point - below},
            {group + kOffset, 1},
            {group + kAnyDrafts, step.places > 0 ? 1.0 : 0.0},
            {group + kPlaces, std::log1p(step.places / others)},
            {group + kFillers, std::log((others + step.drafted) / (others + step.places))},
            {group + kSkipped, step.skipped_passes}}}};
}

}  // namespace draftd::client::core
