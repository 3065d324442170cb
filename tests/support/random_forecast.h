// A random forecast, as a row's payload carries it.
#pragma once

#include <span>

#include "kernels/batch/forecast_layout.h"
#include "tests/support/random_text.h"

namespace draftd::test {

// It comes after the last tokens of `context`, and names tokens below `vocab`.
inline blend::Forecast RandomForecast(RandomText& random, std::span<const Token> context,
                                      int32_t position, int vocab) {
  blend::Forecast forecast = {
      .position = position,
      .weight = static_cast<uint32_t>(random.Between(1, blend::kWholeForecast))};
  std::ranges::copy(context.last(blend::kForecastContext), forecast.context);
  int left = (1 << blend::Follower::kShareBits) - 1;
  for (blend::Follower& follower : forecast.followers) {
    const Token token = random.Between(0, vocab - 1);
    if (left == 0 || ShareOf(forecast.followers, token) != 0) continue;
    const int share = random.Between(1, left);
    follower = {static_cast<uint32_t>(token << blend::Follower::kShareBits | share)};
    left -= share;
  }
  return forecast;
}

}  // namespace draftd::test
