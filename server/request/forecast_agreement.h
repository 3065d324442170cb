// A forecast's logits as shares, and how well such shares have agreed with the tokens that came.
#pragma once

#include <span>

#include "kernels/batch/forecast_layout.h"
#include "server/core/forecasts.h"

namespace draftd {

using Followers = blend::Follower[blend::kForecastTokens];

// For forecast `number` of a checked pass. The likeliest comes first. Shares are at a temperature
// of 1, and the scorer sees from a request's agreement how it samples.
void SetFollowers(const ForwardPass& pass, size_t number, Followers& followers);

// Fading sums over the forecasts whose real token is known.
class Agreement {
 public:
  // It rests on about the last `memory` forecasts, which must be under 256.
  explicit Agreement(float memory) : kept_(1 - 1 / memory) {}

  void Add(const Followers& followers, Token real);
  // Whether a quarter have named the real token, if `credit` more are counted as having done so.
  bool is_trusted(float credit = 0) const { return 4 * (named_ + credit) >= forecasts_ + credit; }
  blend::ForecastAgreement InBytes() const;

 private:
  float kept_;
  float forecasts_ = 0;
  float likeliest_ = 0;
  float named_ = 0;
  float share_ = 0;
  float certainty_ = 0;
};

}  // namespace draftd
