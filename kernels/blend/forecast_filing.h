// Adding a row's new forecasts to its table.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/forecasts.h"

namespace draftd::blend {

// Shared by the lanes that merge a forecast into a mean. Each array has the mean's followers, and
// then the forecast's.
struct alignas(32) MergeSpace {
  static constexpr int kFirstNew = 16;
  static constexpr int kSize = kFirstNew + kForecastTokens;

  Follower followers[kSize];
  // Each has its new share above its token, so that they compare by likelihood. Zero is none.
  uint32_t words[kSize];
  uint32_t ranks[kSize];
};

// Every method is called by all the lanes. Their loops have no branches, so that a single lane's
// become vector instructions.
template <typename Lanes>
class ForecastMerge {
 public:
  DRAFTD_HD ForecastMerge(const Forecast& forecast, MergeSpace& space)
      : forecast_(forecast), space_(space) {}

  // A new key takes the place of the mean that was updated longest ago.
  DRAFTD_HD void Into(ForecastSet& set, uint32_t check) {
    const uint32_t first = Staleness(set.means[0], check);
    ForecastMean& mean = set.means[Staleness(set.means[1], check) > first ? 1 : 0];
    const bool known = mean.check == check;
    const uint32_t evidence = Min((known ? mean.evidence : 0) + forecast_.weight, 255U);
    Gather(mean, known);
    // It is a plain mean at first. Then each whole forecast takes half, so that old ones fade.
    Mix(Max(256 * forecast_.weight / evidence, 128 * forecast_.weight / kWholeForecast));
    const uint32_t newest = KeepLikeliest(mean);
    if (Lanes::index() == 0) {
      mean.check = check;
      mean.position = static_cast<uint16_t>(forecast_.position);
      mean.evidence = static_cast<uint8_t>(evidence);
      mean.newest = static_cast<uint8_t>(newest);
    }
    Lanes::Sync();
  }

 private:
  static constexpr int kFirstNew = MergeSpace::kFirstNew;
  static constexpr int kSize = MergeSpace::kSize;
  static constexpr int kTokenBits = 32 - Follower::kShareBits;

  DRAFTD_HD uint32_t Staleness(const ForecastMean& mean, uint32_t check) const {
    if (mean.check == check) return UINT32_MAX;
    if (mean.check == 0) return UINT32_MAX - 1;
    // A deeper node of the same pass is ahead by up to a draft's length.
    return static_cast<uint16_t>(forecast_.position + kMaxDraftTokens - mean.position);
  }

  static DRAFTD_HD uint32_t WordOf(Token token, uint32_t share) {
    return share == 0 ? 0 : share << kTokenBits | static_cast<uint32_t>(token);
  }

  DRAFTD_HD void Gather(const ForecastMean& mean, bool known) {
    for (int i = Lanes::index(); i < kFirstNew; i += Lanes::kCount) space_.followers[i] = {};
    for (int i = Lanes::index(); known && i < kMeanFollowers; i += Lanes::kCount) {
      space_.followers[i] = mean.followers[i];
    }
    for (int i = Lanes::index(); i < kForecastTokens; i += Lanes::kCount) {
      space_.followers[kFirstNew + i] = forecast_.followers[i];
    }
    Lanes::Sync();
  }

  // The token's share among `kCount` of the followers.
  template <int kFirst, int kCount>
  DRAFTD_HD uint32_t ShareAmong(Token token) const {
    uint32_t share = 0;
    DRAFTD_UNROLL_ALL
    for (int i = kFirst; i < kFirst + kCount; ++i) {
      const Follower follower = space_.followers[i];
      share |= follower.share() & (follower.token() == token ? UINT32_MAX : 0);
    }
    return share;
  }

  // `rate` is the forecast's part, in 256ths.
  DRAFTD_HD void Mix(uint32_t rate) {
    DRAFTD_VECTOR_LOOP
    for (int i = Lanes::index(); i < kFirstNew; i += Lanes::kCount) {
      const Follower old = space_.followers[i];
      const uint32_t added = ShareAmong<kFirstNew, kForecastTokens>(old.token());
      const uint32_t share = (old.share() * (256 - rate) + added * rate) >> 8;
      space_.words[i] = WordOf(old.token(), old.share() == 0 ? 0 : share);
    }
    DRAFTD_VECTOR_LOOP
    for (int i = kFirstNew + Lanes::index(); i < kSize; i += Lanes::kCount) {
      const Follower added = space_.followers[i];
      const bool mixed = ShareAmong<0, kMeanFollowers>(added.token()) != 0;
      space_.words[i] = WordOf(added.token(), mixed ? 0 : added.share() * rate >> 8);
    }
    Lanes::Sync();
  }

  // Returns the place of the forecast's likeliest token.
  DRAFTD_HD uint32_t KeepLikeliest(ForecastMean& mean) {
    const auto likeliest = static_cast<uint32_t>(forecast_.followers[0].token());
    uint32_t from_last = 0;
    DRAFTD_VECTOR_LOOP
    for (int i = Lanes::index(); i < kSize; i += Lanes::kCount) {
      const uint32_t word = space_.words[i];
      uint32_t rank = 0;
      DRAFTD_UNROLL_ALL
      for (int j = 0; j < kSize; ++j) rank += space_.words[j] > word ? 1 : 0;
      rank = word == 0 ? kMeanFollowers : Min<uint32_t>(rank, kMeanFollowers);
      space_.ranks[i] = rank;
      from_last |= word % Follower::kTokenLimit == likeliest ? kMeanFollowers - rank : 0;
    }
    // The followers are sorted in their own array, whose last places take those that are dropped.
    for (int i = Lanes::index(); i < kFirstNew; i += Lanes::kCount) space_.followers[i] = {};
    Lanes::Sync();
    for (int i = Lanes::index(); i < kSize; i += Lanes::kCount) {
      const uint32_t word = space_.words[i];
      if (Lanes::kCount > 1 && space_.ranks[i] == kMeanFollowers) continue;
      space_.followers[space_.ranks[i]] = {word << Follower::kShareBits | word >> kTokenBits};
    }
    Lanes::Sync();
    for (int i = Lanes::index(); i < kMeanFollowers; i += Lanes::kCount) {
      mean.followers[i] = space_.followers[i];
    }
    return kMeanFollowers - Lanes::Union(from_last);
  }

  const Forecast& forecast_;
  MergeSpace& space_;
};

// A job files one forecast under one key.
struct FilingJobs {
  static constexpr int kMost = (1 + kMaxDraftTokens) * kForecastKeys;

  uint32_t checks[kMost];
  uint16_t sets[kMost];
};

class ForecastFiling {
 public:
  DRAFTD_HD ForecastFiling(const BatchView& batch, const Row& row, FilingJobs& jobs)
      : view_(row.blend.forecasts),
        forecasts_(
            reinterpret_cast<const Forecast*>(batch.payload + row.payload_begin + view_.begin)),
        count_(view_.count * kForecastKeys),
        jobs_(jobs) {}

  // The whole team calls it, and a barrier must follow.
  template <typename Team>
  DRAFTD_HD void Prepare() const {
    for (uint32_t i = Team::index(); view_.clear && i < kForecastSets; i += Team::kCount) {
      view_.sets[i] = {};
    }
    for (int job = Team::index(); job < count_; job += Team::kCount) {
      const Forecast& forecast = forecasts_[job / kForecastKeys];
      const ForecastKey key(forecast.context + kForecastContext, forecast.position,
                            job % kForecastKeys);
      jobs_.checks[job] = key.check();
      jobs_.sets[job] = static_cast<uint16_t>(key.set());
    }
  }

  // Does one of kParts parts, which can run at once. Each set belongs to one part, which takes its
  // forecasts in order. So the table comes out the same for any number of parts.
  template <typename Lanes, uint32_t kParts>
  DRAFTD_HD void Run(uint32_t part, MergeSpace& space) const {
    const auto is_own = [&](int job) { return job < count_ && jobs_.sets[job] % kParts == part; };
    for (int job = Lanes::index(); job < count_; job += Lanes::kCount) {
      if (is_own(job)) PrefetchSet(view_.sets[jobs_.sets[job]]);
    }
    for (int first = 0; first < count_; first += kWarpSize) {
      uint32_t own = Lanes::template Mask<kWarpSize>([&](int i) { return is_own(first + i); });
      for (; own != 0; own &= own - 1) {
        const int job = first + CountTrailingZeros(own);
        ForecastMerge<Lanes>(forecasts_[job / kForecastKeys], space)
            .Into(view_.sets[jobs_.sets[job]], jobs_.checks[job]);
      }
    }
  }

 private:
  const ForecastsView& view_;
  const Forecast* const forecasts_;
  const int count_;
  FilingJobs& jobs_;
};

}  // namespace draftd::blend
