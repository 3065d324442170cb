// How forecasts lie in memory. A *forecast* is what the engine's model expected to come after one
// token of a forward pass, whether or not that token was accepted.
#pragma once

#include <cstdint>

#include "kernels/batch/count_layout.h"
#include "kernels/batch/token.h"

namespace draftd::blend {

// The most tokens in one forecast.
inline constexpr int kForecastTokens = 8;
// The tokens before a forecast that it is filed under.
inline constexpr int kForecastContext = 3;
// What the forecast after an accepted token counts for.
inline constexpr uint32_t kWholeForecast = 16;

// As a row's payload carries it.
struct Forecast {
  Token context[kForecastContext];  // Oldest first.
  int32_t position;                 // In the row's text, of the token that it predicts.
  uint32_t weight;                  // From 1 to kWholeForecast.
  // The likeliest comes first, and no two with a share have the same token.
  Follower followers[kForecastTokens];
};

inline constexpr int kMeanFollowers = 14;

// The running mean of the forecasts that have one key. Zeroed, it knows nothing. One cache line.
struct alignas(16) ForecastMean {
  Follower followers[kMeanFollowers];  // The likeliest first.
  uint32_t check;                      // Bits of the key's hash. Never zero.
  uint16_t position;                   // The low bits of the newest forecast's.
  uint8_t evidence;                    // The sum of the forecasts' weights, as far as it fits.
  uint8_t newest;  // The place of the newest forecast's likeliest token, if that has one.
};

// The means whose keys hash to one place.
struct ForecastSet {
  ForecastMean means[2];
};

// A request's table has this many sets, whatever its length.
inline constexpr uint32_t kForecastSets = 2048;

// How well a request's forecasts have lately agreed with its real tokens, each in 255ths.
struct ForecastAgreement {
  uint8_t likeliest;  // How often the real token was the likeliest.
  uint8_t named;      // How often it was among the forecast's tokens.
  uint8_t share;      // The mean share that it had.
  uint8_t certainty;  // The mean share of the likeliest.
  uint8_t evidence;   // Not a share: about how many forecasts the others rest on.
};

// A row's forecasts.
struct ForecastsView {
  ForecastSet* sets = nullptr;  // Null if the request has kept none.
  // New ones, `begin` words after the start of the row's part of the payload.
  int32_t begin = 0;
  int16_t count = 0;
  bool clear = false;  // Whether the table must be zeroed first.
  int32_t length = 0;  // Of the text, when the newest came.
  ForecastAgreement agreement = {};
};

// A *head* is the engine's own drafter. Its forecasts lie along one chain of its tokens, which goes
// on from the text. No more than so many are used.
inline constexpr int kMostHeadForecasts = 32;

// As a row's payload carries it.
struct HeadForecast {
  Token after;  // The chain's token before it. The first has none.
  Follower followers[kForecastTokens];
};

// How a context stands to the head's chain. A head that drafts all its tokens at once is as good
// off its chain as on it, and one that reads its own tokens is far worse.
enum HeadFooting : uint8_t { kChainStart, kOnChain, kOffChain, kHeadFootings };

// A row's forecasts from a head.
struct HeadView {
  int32_t begin = 0;     // In words, from the start of the row's part of the payload.
  int32_t count = 0;     // Zero if it has none.
  int32_t position = 0;  // In the row's text, of the token that the first predicts.
  ForecastAgreement agreements[kHeadFootings] = {};
};

}  // namespace draftd::blend
