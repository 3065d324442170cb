// The token budget: a cap on one step's blend drafts, spent on the likeliest tokens of all rows.
//
// Probabilities never rise along a draft, so each row keeps a prefix: all its tokens above a
// cut-off, and of those at the cut-off as many as the earlier rows leave.
#pragma once

#include <cstdint>

#include "kernels/batch/row.h"
#include "kernels/token_budget/threshold.h"

namespace draftd::token_budget {

// How many of a row's draft tokens have at least this probability. None, if it is not blend's.
DRAFTD_HD int32_t CountAtLeast(const BatchView& batch, int32_t row, uint32_t probability) {
  if (batch.rows[row].method != Method::kBlend) return 0;
  const blend::Node* nodes = batch.nodes + batch.rows[row].draft_begin;
  int32_t count = 0;
  for (int32_t i = 0; i < batch.outcomes[row].draft_length; ++i) {
    count += nodes[i].probability >= probability ? 1 : 0;
  }
  return count;
}

// The highest probability at which the step has more tokens than its quota, or 0.
// `count(probability)` sums CountAtLeast over the step's rows.
template <typename Count>
DRAFTD_HD uint32_t FindCutOff(const Quota& quota, Count count) {
  uint32_t cut_off = 0;
  for (uint32_t bit = blend::kCertain / 2; bit > 0; bit /= 2) {
    if (count(cut_off | bit) > quota.tokens) cut_off |= bit;
  }
  return cut_off;
}

// Cuts rows [begin, end). `taken` counts all the step's tokens above the cut-off, and those at it
// in earlier rows.
DRAFTD_HD void CutRows(const BatchView& batch, const Quota& quota, int32_t begin, int32_t end,
                       uint32_t cut_off, int32_t taken) {
  for (int32_t row = begin; row < end; ++row) {
    if (batch.rows[row].method != Method::kBlend) continue;
    const int32_t above = CountAtLeast(batch, row, cut_off + 1);
    const int32_t tied = CountAtLeast(batch, row, cut_off) - above;
    batch.outcomes[row].draft_length = above + ThresholdShare(quota, taken, tied);
    taken += tied;
  }
}

}  // namespace draftd::token_budget
