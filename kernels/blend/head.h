// What a head has forecast for one query's context.
#pragma once

#include <cstdint>

#include "kernels/batch/forecast_layout.h"
#include "kernels/blend/occurrence.h"

namespace draftd::blend {

static_assert(kMostHeadForecasts <= kContextTokens, "a context must hold the whole chain");

struct HeadOpinion {
  DRAFTD_HD bool exists() const { return forecast != nullptr; }
  DRAFTD_HD HeadFooting footing() const {
    return depth == 0 ? kChainStart : differences == 0 ? kOnChain : kOffChain;
  }

  // The one for the context's position, even if the context has left the chain.
  const HeadForecast* forecast;
  int32_t depth;         // The forecasts before that one.
  uint32_t differences;  // Bit i says that the token i places before the context's last differs.
};

// The context ends at `end`, and the token at `position` is wanted. All the lanes call it.
template <typename Lanes>
DRAFTD_HD HeadOpinion FindOpinion(const HeadView& head, const HeadForecast* chain, const Token* end,
                                  int32_t position) {
  const int32_t depth = position - head.position;
  if (depth < 0 || depth >= head.count) return {};
  uint32_t differences = 0;
  ForEachLane<Lanes>(depth, [&](int i) {
    differences |= static_cast<uint32_t>(chain[depth - i].after != end[-1 - i]) << i;
  });
  return {chain + depth, depth, Lanes::Union(differences)};
}

// The votes that a certainty would get: enough to make it a candidate, and no more. The main
// network reads a candidate's rank, and must not take a weak head's vote for evidence of its own.
DRAFTD_HD uint32_t VotesOf(const HeadView& head, const HeadOpinion& opinion) {
  const uint32_t right = head.agreements[opinion.footing()].likeliest;
  return right * right / 128;
}

}  // namespace draftd::blend
