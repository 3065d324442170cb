// Weighs the sizes that one step could have against each other.
#pragma once

#include <span>
#include <vector>

#include "client/core/recent_drafts.h"
#include "client/core/step_costs.h"

namespace draftd::client::core {

// A size's *price* is the tokens that the engine would otherwise make in the step's time, and its
// *profit* is its gain less its price. Sizes are indexes of the offers.
class Prices {
 public:
  // `bare` is the step with no places. The offers ascend, and there is at least one. They and the
  // costs must outlive this. Without `tokens_a_second`, it is the most that any of them makes.
  Prices(const StepCosts& costs, const StepShape& bare, std::span<const Offer> offers,
         double tokens_a_second = 0);

  double tokens_a_second() const { return tokens_a_second_; }
  // It has the most profit.
  size_t best() const { return best_; }
  // Of those with any places, it would have the most if its cost were as low as it may well be.
  size_t boldest() const { return boldest_; }
  // What that one would then have over the first, as a share of the step's tokens.
  double LeadOfBoldest() const;
  // What a draft token costs, in the daemon's sense: docs/design/blend.md, "Draft length".
  double DraftCost() const;

 private:
  StepShape ShapeOf(size_t size) const;
  double Price(size_t size) const { return tokens_a_second_ * seconds_[size]; }
  double Profit(size_t size) const { return offers_[size].gain - Price(size); }

  const StepCosts& costs_;
  const StepShape bare_;
  const std::span<const Offer> offers_;
  std::vector<double> seconds_;
  double tokens_a_second_;
  size_t best_ = 0;
  size_t boldest_ = 0;
  double boldest_profit_;
};

}  // namespace draftd::client::core
