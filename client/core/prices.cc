#include "client/core/prices.h"

#include <algorithm>
#include <cmath>

namespace draftd::client::core {
namespace {

// The daemon multiplies a cost by the request's recent speed-up, which is seldom more than this.
constexpr double kHighSpeedUp = 4;
// The likeliest tokens are still drafted, so that a wrong estimate corrects itself.
constexpr double kMostForAPlace = 0.05;
constexpr double kMostForAToken = 0.25;
constexpr double kLeastProbability = 0.002;
constexpr double kBoldness = 1.4;  // In standard deviations.

}  // namespace

Prices::Prices(const StepCosts& costs, const StepShape& bare, std::span<const Offer> offers,
               double tokens_a_second)
    : costs_(costs),
      bare_(bare),
      offers_(offers),
      tokens_a_second_(tokens_a_second),
      boldest_profit_(-INFINITY) {
  double most = 0;
  for (size_t size = 0; size < offers.size(); ++size) {
    seconds_.push_back(costs.Seconds(ShapeOf(size)));
    most = std::max(most, (bare.requests + offers[size].gain) / seconds_.back());
  }
  if (tokens_a_second == 0) tokens_a_second_ = most;
  // A size that gains no more than a smaller one can seem cheaper only through noise.
  const auto adds = [&](size_t size) {
    return size == 0 || offers[size].gain - offers[size - 1].gain >
                            kLeastProbability * (offers[size].places - offers[size - 1].places);
  };
  for (size_t size = 0; size < offers.size(); ++size) {
    if (adds(size) && Profit(size) > Profit(best_)) best_ = size;
  }
  for (size_t size = 0; size < offers.size(); ++size) {
    if (offers[size].places == 0 || !adds(size)) continue;
    const double doubt = costs.Doubt(ShapeOf(size), ShapeOf(best_));
    const double profit = offers[size].gain - Price(size) * std::exp(-kBoldness * doubt);
    if (profit > boldest_profit_) {
      boldest_ = size;
      boldest_profit_ = profit;
    }
  }
}

double Prices::LeadOfBoldest() const {
  return (boldest_profit_ - Profit(0)) / (bare_.requests + offers_[best_].gain);
}

double Prices::DraftCost() const {
  const auto per_place = [&](double tokens, size_t from, size_t to) {
    return tokens / static_cast<double>(offers_[to].places - offers_[from].places);
  };
  double cheapest = offers_.size() > 1 ? INFINITY : 0;
  for (size_t size = 1; size < offers_.size(); ++size) {
    cheapest = std::min(cheapest, per_place(Price(size) - Price(0), 0, size));
  }
  // A token that would pay is still cut if likelier ones fill the step. How likely those are is
  // steady in a large batch, and for one request it says nothing of the next step.
  const size_t next = best_ + 1;
  const double first_cut =
      next < offers_.size() ? per_place(offers_[next].gain - offers_[best_].gain, best_, next) : 0;
  const double least_probability =
      std::max(cheapest, first_cut * (1 - 1 / std::sqrt(bare_.requests)));
  // Where a token costs more than a filler, as with experts, one can fit and yet not pay.
  const double over_filler = bare_.requests * costs_.TokenOverFiller(ShapeOf(boldest_));
  return std::max(std::clamp(least_probability / kHighSpeedUp, 0.0, kMostForAPlace),
                  std::min(over_filler, kMostForAToken));
}

StepShape Prices::ShapeOf(size_t size) const {
  StepShape shape = bare_;
  shape.places = offers_[size].places;
  shape.drafted = offers_[size].drafted;
  return shape;
}

}  // namespace draftd::client::core
