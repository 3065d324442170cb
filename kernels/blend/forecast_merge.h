// Merging one forecast into a running mean, on a core or with a warp. Both give the same bits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/batch/forecast_layout.h"
#include "kernels/runtime/lanes.h"

namespace draftd::blend {

// Which of a set's means a forecast goes into, and how much it counts there.
class MeanUpdate {
 public:
  // A new key takes the place of the mean that was updated longest ago.
  DRAFTD_HD MeanUpdate(const ForecastSet& set, uint32_t check, const Forecast& forecast)
      : check_(check), position_(forecast.position) {
    const uint32_t evidences[] = {set.means[0].evidence, set.means[1].evidence};
    const uint32_t first = Staleness(set.means[0]);
    const uint32_t second = Staleness(set.means[1]);
    way_ = second > first ? 1 : 0;
    known_ = Max(first, second) == kSameKey;
    evidence_ = Min((!known_     ? 0
                     : way_ == 0 ? evidences[0]
                                 : evidences[1]) +
                        forecast.weight,
                    255U);
    // It is a plain mean at first. Then each whole forecast takes half, so that old ones fade.
    rate_ = Max(SmallQuotient(256 * forecast.weight, evidence_),
                128 * forecast.weight / kWholeForecast);
  }

  DRAFTD_HD int way() const { return way_; }
  // Whether that mean has the key already. If not, its followers count for nothing.
  DRAFTD_HD bool known() const { return known_; }

  // A token's new share above the token, so that tokens compare by likelihood. Zero is none.
  DRAFTD_HD uint32_t Mix(Token token, uint32_t in_mean, uint32_t in_forecast) const {
    const uint32_t share = (in_mean * (256 - rate_) + in_forecast * rate_) >> 8;
    return share == 0 ? 0 : share << kTokenBits | static_cast<uint32_t>(token);
  }
  static DRAFTD_HD Follower FollowerOf(uint32_t mixed) {
    return {mixed << Follower::kShareBits | mixed >> kTokenBits};
  }

  // Writes all but the followers.
  DRAFTD_HD void Stamp(ForecastMean& mean, uint32_t newest) const {
    mean.check = check_;
    mean.position = static_cast<uint16_t>(position_);
    mean.evidence = static_cast<uint8_t>(evidence_);
    mean.newest = static_cast<uint8_t>(newest);
  }

 private:
  static constexpr int kTokenBits = 32 - Follower::kShareBits;
  static constexpr uint32_t kSameKey = UINT32_MAX;

  DRAFTD_HD uint32_t Staleness(const ForecastMean& mean) const {
    // A deeper node of the same pass is ahead by up to a draft's length.
    const uint32_t age = static_cast<uint16_t>(position_ + kMaxDraftTokens - mean.position);
    return mean.check == check_ ? kSameKey : mean.check == 0 ? kSameKey - 1 : age;
  }

  uint32_t check_;
  int32_t position_;
  int way_;
  bool known_;
  uint32_t evidence_;
  uint32_t rate_;  // The forecast's part, in 256ths.
};

// Its loops have no branches, so that they become vector instructions.
inline constexpr auto MergeOnCore = [](const Forecast& forecast, ForecastSet& set, uint32_t check) {
  constexpr int kOld = 16;
  constexpr int kAll = kOld + kForecastTokens;
  const MeanUpdate update(set, check, forecast);
  ForecastMean& mean = set.means[update.way()];
  Follower old[kOld] = {};
  if (update.known()) std::ranges::copy(mean.followers, old);

  uint32_t mixed[kAll];
  DRAFTD_VECTOR_LOOP
  for (int i = 0; i < kOld; ++i) {
    const uint32_t added = ShareOf(forecast.followers, old[i].token());
    mixed[i] = update.Mix(old[i].token(), old[i].share(), old[i].share() == 0 ? 0 : added);
  }
  DRAFTD_VECTOR_LOOP
  for (int i = 0; i < kForecastTokens; ++i) {
    const Follower added = forecast.followers[i];
    const bool is_new = ShareOf(old, added.token()) == 0;
    mixed[kOld + i] = update.Mix(added.token(), 0, added.share() * is_new);
  }

  const auto likeliest = static_cast<uint32_t>(forecast.followers[0].token());
  uint32_t ranks[kAll];
  uint32_t newest = kMeanFollowers;
  DRAFTD_VECTOR_LOOP
  for (int i = 0; i < kAll; ++i) {
    uint32_t rank = 0;
    DRAFTD_UNROLL_ALL
    for (const uint32_t other : mixed) rank += other > mixed[i] ? 1 : 0;
    ranks[i] = mixed[i] == 0 ? kMeanFollowers : Min<uint32_t>(rank, kMeanFollowers);
    newest = Min(newest, mixed[i] % Follower::kTokenLimit == likeliest ? ranks[i] : kMeanFollowers);
  }
  Follower sorted[kMeanFollowers + 1] = {};  // The last place takes those that are dropped.
  for (int i = 0; i < kAll; ++i) sorted[ranks[i]] = MeanUpdate::FollowerOf(mixed[i]);
  std::copy_n(sorted, kMeanFollowers, mean.followers);
  update.Stamp(mean, newest);
};

// In shared memory, one for each warp. A lane has one follower: in one half of the warp the mean's,
// and in the other the forecast's.
template <typename Lanes>
class WarpMerge {
 public:
  DRAFTD_HD void operator()(const Forecast& forecast, ForecastSet& set, uint32_t check) {
    const int half = Lanes::index() / kHalf;
    const int place = Lanes::index() % kHalf;
    // Both are loaded before it is known which the lane wants, so that it waits only once.
    const Follower old = place < kMeanFollowers ? set.means[half].followers[place] : Follower{};
    const Follower added = place < kForecastTokens ? forecast.followers[place] : Follower{};
    const Token likeliest = forecast.followers[0].token();
    const MeanUpdate update(set, check, forecast);
    const bool in_mean = half == update.way();
    const Follower own = !in_mean ? added : update.known() ? old : Follower{};

    const uint32_t other = update.known() ? ShareInOtherHalf(own) : 0;
    const uint32_t mixed = in_mean ? update.Mix(own.token(), own.share(), other)
                                   : update.Mix(own.token(), 0, other == 0 ? own.share() : 0);
    mixed_[(in_mean ? kHalf : 0) + place] = mixed;
    Lanes::Sync();
    uint32_t rank = CountGreater<kForecastTokens>(mixed_, mixed);
    if (update.known()) rank += CountGreater<kMeanFollowers>(mixed_ + kHalf, mixed);

    ForecastMean& mean = set.means[update.way()];
    const bool kept = mixed != 0 && rank < kMeanFollowers;
    const int count = PopCount(Lanes::Vote(kept));
    const uint32_t newest = Lanes::Least(kept && own.token() == likeliest ? rank : kMeanFollowers);
    if (kept) mean.followers[rank] = MeanUpdate::FollowerOf(mixed);
    if (Lanes::index() >= count && Lanes::index() < kMeanFollowers) mean.followers[place] = {};
    if (Lanes::index() == 0) update.Stamp(mean, newest);
    Lanes::Sync();
  }

 private:
  static constexpr int kHalf = kWarpSize / 2;

  // With the token's bits taken out, its own follower is the least. So that one with no share is
  // not, each is stored less one.
  DRAFTD_HD uint32_t ShareInOtherHalf(Follower own) {
    followers_[Lanes::index()] = own.share() == 0 ? UINT32_MAX : own.bits - 1;
    Lanes::Sync();
    const uint32_t* const others = followers_ + (~Lanes::index() & kHalf);
    constexpr uint32_t kNone = (1U << Follower::kShareBits) - 1;
    uint32_t least = kNone;
    DRAFTD_UNROLL
    for (int i = 0; i < kMeanFollowers; ++i) least = Min(least, others[i] ^ (own.bits & ~kNone));
    return own.share() == 0 ? 0 : (least + 1) & kNone;
  }

  alignas(16) uint32_t followers_[kWarpSize];
  alignas(16) uint32_t mixed_[kWarpSize];
};

}  // namespace draftd::blend
