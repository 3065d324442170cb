// The batch threshold: a cap on the tokens that one step gives its engine to verify.
//
// Each request is sure of one token. What the cap leaves over goes to the drafts in row order. With
// those sure tokens taken out beforehand, a row's share follows from one prefix sum.
#pragma once

#include <cstdint>

#include "kernels/common/portable.h"

namespace draftd::token_budget {

// The rows of one step, and how many draft tokens they may have in all.
struct Quota {
  int32_t row_begin;
  int32_t row_end;
  int32_t tokens;
};

// `drafted_before` sums the uncut drafts of the step's earlier rows.
DRAFTD_HD int32_t ThresholdShare(const Quota& quota, int32_t drafted_before, int32_t draft_length) {
  return Max(0, Min(draft_length, quota.tokens - drafted_before));
}

}  // namespace draftd::token_budget
