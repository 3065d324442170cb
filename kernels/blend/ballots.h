// The votes by which a query chooses the tokens that it scores.
#pragma once

#include <cstdint>

#include "kernels/blend/counts.h"
#include "kernels/blend/forecasts.h"
#include "kernels/blend/head.h"
#include "kernels/blend/occurrence.h"

namespace draftd::blend {

// Each voter has a number: first the probes, then the likeliest tokens under each key of the
// forecasts, then the head's, then the followers of each order's record, and then the history's
// common tokens.
inline constexpr int kFirstForecast = kProbes;
inline constexpr int kVotersInMean = 8;
inline constexpr int kFirstOfHead = kFirstForecast + kForecastKeys * kVotersInMean;
inline constexpr int kFirstFollower = kFirstOfHead + kForecastTokens;
inline constexpr int kFirstCommonToken = kFirstFollower + kCountOrders * kFollowers;
inline constexpr int kCommonTokens = kWarpSize;
inline constexpr int kVoters = kFirstCommonToken + kCommonTokens;

// A token and its votes. Below them in the weight is the token's first voter, so no two are equal.
struct alignas(8) Ballot {
  static constexpr int kVoterBits = 9;
  static constexpr uint32_t kVoterMask = (1U << kVoterBits) - 1;
  static_assert(kVoters <= kVoterMask);

  static DRAFTD_HD Ballot Cast(Token token, uint32_t votes, int voter) {
    return {token, votes << kVoterBits | (kVoterMask - voter)};
  }
  DRAFTD_HD uint32_t votes() const { return weight >> kVoterBits; }
  DRAFTD_HD int voter() const { return static_cast<int>(kVoterMask - (weight & kVoterMask)); }

  Token token;
  uint32_t weight;
};

// Votes are in proportion to the mixed probability. A certainty counts as a match of 16 tokens
// does.
DRAFTD_HD Ballot FollowerBallot(const CountRecord& record, uint32_t mixing_weight, int order,
                                int place) {
  const Follower follower = record.followers[place];
  return Ballot::Cast(follower.token(), follower.share() * mixing_weight >> 20,
                      kFirstFollower + order * kFollowers + place);
}

DRAFTD_HD Ballot ForecastBallot(const ForecastMean& mean, int kind, int place) {
  const Follower follower = mean.followers[place];
  return Ballot::Cast(follower.token(),
                      follower.share() * VotesOf(mean, kind) >> Follower::kShareBits,
                      kFirstForecast + kind * kVotersInMean + place);
}

DRAFTD_HD Ballot HeadBallot(const HeadView& head, const HeadOpinion& opinion, int place) {
  const Follower follower = opinion.forecast->followers[place];
  return Ballot::Cast(follower.token(),
                      follower.share() * VotesOf(head, opinion) >> Follower::kShareBits,
                      kFirstOfHead + place);
}

// A token that is frequent whatever the context, such as a comma. A wide tree falls back on these.
struct CommonToken {
  Token token;
  uint32_t votes;     // Zero for none.
  Position position;  // In the request's own text.
};

// Each of the kCommonTokens is the most frequent of a few tokens near the end of the history, which
// begins at `begin`. It has a vote for each 128th of a source that it makes up.
template <typename Lanes>
DRAFTD_HD void FindCommonTokens(const SourceView* sources, Position begin, CommonToken* common) {
  constexpr uint32_t kTried = 4;
  // About what a counter gets from the other tokens that share it.
  constexpr uint32_t kNoise = 2;
  const SourceView& own = sources[kOwn];
  const uint32_t length = own.end - begin;
  ForEachLane<Lanes>(kCommonTokens, [&](uint32_t i) {
    // Each kind of load is made for all the tokens at once, so that their waits overlap.
    CommonToken tokens[kTried];
    DRAFTD_UNROLL
    for (uint32_t k = 0; k < kTried; ++k) {
      const uint32_t back = 1 + i + k * kCommonTokens;
      tokens[k] = {back <= length ? own.tokens[own.end - back] : kNothing, 0, own.end - back};
    }
    uint32_t counts[kSources][kTried];
    DRAFTD_UNROLL
    for (uint32_t k = 0; k < kSources * kTried; ++k) {
      counts[k / kTried][k % kTried] = CountOf(sources[k / kTried], tokens[k % kTried].token);
    }
    CommonToken best = {.token = kNothing};
    DRAFTD_UNROLL
    for (uint32_t k = 0; k < kTried; ++k) {
      DRAFTD_UNROLL
      for (int source = 0; source < kSources; ++source) {
        tokens[k].votes += SmallQuotient(Max(counts[source][k], kNoise) - kNoise,
                                         sources[source].size() / 128 + 1);
      }
      if (tokens[k].token != kNothing && tokens[k].votes > best.votes) best = tokens[k];
    }
    common[i] = best;
  });
  Lanes::Sync();
  ForEachLane<Lanes>(kCommonTokens, [&](int i) {
    if (Lanes::RepeatsEarlier(i, [&](int j) { return common[j].token; })) common[i].votes = 0;
  });
  Lanes::Sync();
}

}  // namespace draftd::blend
