// One row's turn with its automaton: store the new tokens, extend, draft.
#pragma once

#include <cstdint>

#include "kernels/automaton/extender.h"
#include "kernels/batch/row.h"
#include "kernels/batch/row_ops.h"

namespace draftd::automaton {

// Fuel for one row in one batch. Real text takes about 4 units a token.
inline constexpr int64_t kFuelPerBatch = 384;

// The longest, leftmost match of at most `max_length` tokens (0: of any length), in an automaton
// that has indexed all of `text`.
template <typename Lanes>
DRAFTD_HD Match LongestMatch(const View& view, const Token* text, const Progress& progress,
                             int32_t max_length) {
  if (progress.indexed == 0) return {};
  State state = LoadState(view, text, progress.walker);
  if (max_length == 0 || state.length <= max_length) return {state.length, state.first_end};
  // Down from the root takes max_length steps; up the suffix links could take one per token.
  StateId id = kRoot;
  state = LoadState(view, text, id);
  for (int32_t i = progress.indexed - max_length; i < progress.indexed; ++i) {
    id = FindEdge<Lanes>(view, id, state, text[i]).target;
    state = LoadState(view, text, id);
  }
  return {max_length, state.first_end};
}

// One of the back ends' row algorithms.
struct Step {
  static DRAFTD_HD bool Takes(const Row& row) { return row.index == IndexKind::kAutomaton; }
  template <typename Lanes>
  static DRAFTD_HD void Run(const BatchView& batch, int32_t index);
};

template <typename Lanes>
DRAFTD_HD void Step::Run(const BatchView& batch, int32_t index) {
  const Row row = batch.rows[index];
  Outcome& outcome = batch.outcomes[index];
  Extender<Lanes> extender(row.automaton, row.text, outcome.automaton, kFuelPerBatch);
  if (!Takes(row)) return;
  PrefetchState(row.automaton, row.text, extender.progress().walker);
  StoreTokens<Lanes>(batch, row);
  const bool current = extender.ExtendTo(row.length);
  WriteOnce<Lanes>(outcome.automaton, extender.progress());
  if (row.method != Method::kAutomaton) return;
  if (!current) {
    WriteOnce<Lanes>(outcome.source, Source::kNotReady);
    return;
  }
  const Match match =
      LongestMatch<Lanes>(row.automaton, row.text, extender.progress(), row.max_match);
  CopyDraft<Lanes>(batch, row, match, row.length, outcome);
}

}  // namespace draftd::automaton
