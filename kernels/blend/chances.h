// What a scored query offers to a draft.
#pragma once

#include <cstdint>

#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// Of the token with that rank. A runner-up's is unknown.
DRAFTD_HD uint32_t MatchLengthOf(const Query& query, int rank) {
  return rank < kCandidates ? query.tallies[rank].longest() : 0;
}

// With no minimum match asked for, a first token needs none.
DRAFTD_HD bool MayOffer(const BatchView& batch, const Row& row, const Query& query, int rank) {
  const int32_t depth = query.context_length - row.context_length();
  const Token token = query.ranked[rank].token;
  return (depth > 0 || row.min_match == 1 ||
          static_cast<int32_t>(MatchLengthOf(query, rank)) >= row.min_match) &&
         depth < row.max_depth && token <= row.blend.max_token && MayDraft(batch, row, token);
}

// The probability that the token follows the query's context. Runners-up get fixed parts of the
// probability that no candidate is right.
template <typename Lanes>
DRAFTD_HD uint32_t ChanceOf(const Sources& sources, const Query& query,
                            const Softmax<Lanes>& softmax, int rank) {
  const uint32_t probability = softmax.Probability(query.logits[Min(rank, kNoneOfThem)]);
  if (rank < kCandidates) return probability;
  const uint32_t behind = rank - kCandidates;
  return SmallQuotient(probability, sources.has_forecasts() ? 24 + 6 * behind : 48 + 8 * behind);
}

}  // namespace draftd::blend
