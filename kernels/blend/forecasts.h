// Looking a context up in a request's table of forecasts.
#pragma once

#include <cstdint>

#include "kernels/batch/forecast_layout.h"
#include "kernels/blend/inputs.h"

namespace draftd::blend {

// What a forecast is filed under, and so what a query looks up.
enum ForecastKeyKind : uint8_t {
  kLastToken,
  kLastTwo,
  kLastThree,
  // After a wrong token, a model often still predicts the right one for that place in the text.
  kPosition,
  kPositionAndLastButOne,
};
static_assert(kPositionAndLastButOne + 1 == kForecastKeys);

class ForecastKey {
 public:
  // The context ends at `end`, and the token at `position` is wanted.
  DRAFTD_HD ForecastKey(const Token* end, int32_t position, int kind) {
    Add(kind);
    Add(kind < kPosition ? end[-1] : position);
    Add(kind == kLastToken || kind == kPosition ? 0 : end[-2]);
    Add(kind == kLastThree ? end[-3] : 0);
  }

  DRAFTD_HD uint32_t set() const { return static_cast<uint32_t>(hash_ >> 40) % kForecastSets; }
  DRAFTD_HD uint32_t check() const { return static_cast<uint32_t>(hash_) | 1; }

 private:
  DRAFTD_HD void Add(int32_t value) {
    hash_ = (hash_ + static_cast<uint32_t>(value) + 1) * 0x9e3779b97f4a7c15;
    hash_ ^= hash_ >> 32;
  }

  uint64_t hash_ = 0;
};

DRAFTD_HD void PrefetchSet(const ForecastSet& set) {
  for (const ForecastMean& mean : set.means) Prefetch(&mean);
}

// A zeroed mean if the key has none.
DRAFTD_HD ForecastMean FindMean(const ForecastSet* sets, ForecastKey key) {
  const ForecastSet& set = sets[key.set()];
  if (set.means[0].check == key.check()) return set.means[0];
  return set.means[1].check == key.check() ? set.means[1] : ForecastMean{};
}

// The votes that a certainty would get from this mean. A match of 16 tokens gets about 256.
DRAFTD_HD uint32_t VotesOf(const ForecastMean& mean, int kind) {
  const uint32_t votes = kind == kLastTwo                 ? 512
                         : kind == kPosition              ? 24
                         : kind == kPositionAndLastButOne ? 96
                                                          : 352;
  return mean.evidence == 0 ? 0 : mean.evidence <= kWholeForecast / 2 ? votes / 2 : votes;
}

// A token's share in the mean; above that a byte for its place; and then one for whether it is the
// newest forecast's likeliest. Zero if it has no share.
DRAFTD_HD uint32_t StandingAt(const ForecastMean& mean, uint32_t place) {
  const uint32_t share = mean.followers[place].share();
  const uint32_t marks = 16 * (kMeanFollowers - place) << 16 | (place == mean.newest ? 128U : 0U)
                                                                   << 24;
  return share == 0 ? 0 : share | marks;
}

DRAFTD_HD uint32_t StandingOf(const ForecastMean& mean, Token token) {
  // The first place wins, since those with no share come last.
  uint32_t place = kMeanFollowers;
  DRAFTD_UNROLL
  for (uint32_t i = kMeanFollowers; i-- > 0;)
    place = mean.followers[i].token() == token ? i : place;
  return place == kMeanFollowers ? 0 : StandingAt(mean, place);
}

}  // namespace draftd::blend
