// One row's turn with its automaton: store the new tokens, extend, draft.
#pragma once

#include <cstdint>

#include "kernels/automaton/extender.h"
#include "kernels/automaton/scout.h"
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

// One of the back ends' row algorithms. The first group of lanes extends the automaton. The others
// scout ahead of it, and share its large copies.
class Step {
 public:
  static constexpr int kWarps = 1 + kScouts;
  using Shared = TableCopy;

  static DRAFTD_HD bool Takes(const Row& row) { return row.index == IndexKind::kAutomaton; }

  template <typename Team>
  static DRAFTD_HD void Run(const BatchView& batch, int32_t index, TableCopy& copy) {
    using Lanes = typename Team::Lanes;
    const Row row = batch.rows[index];
    Outcome& outcome = batch.outcomes[index];
    Extender<Lanes> extender(row.automaton, row.text, outcome.automaton, kFuelPerBatch);
    if (!Takes(row)) return;
    Team::Sync();  // All have read the progress.
    if (Team::Takes(0)) {
      PrefetchState(row.automaton, row.text, extender.progress().walker);
      StoreTokens<Lanes>(batch, row);
    } else {
      Scout<Lanes>(batch, row, extender.progress()).Run(Team::group() - 1);
    }
    for (;; Team::Sync()) {
      if (Team::Takes(0)) {
        const bool current = extender.ExtendTo(row.length);
        WriteOnce<Lanes>(copy, extender.large_copy());
        if (copy.end == 0) Finish<Lanes>(batch, row, extender.progress(), current, outcome);
      }
      Team::Sync();
      if (!MakeCopy<Team>(row.automaton, copy)) return;
    }
  }

 private:
  template <typename Lanes>
  static DRAFTD_HD void Finish(const BatchView& batch, const Row& row, const Progress& progress,
                               bool current, Outcome& outcome) {
    WriteOnce<Lanes>(outcome.automaton, progress);
    if (row.method != Method::kAutomaton) return;
    if (!current) return WriteOnce<Lanes>(outcome.source, Source::kNotReady);
    const Match match = LongestMatch<Lanes>(row.automaton, row.text, progress, row.max_match);
    CopyDraft<Lanes>(batch, row, match, row.length, outcome);
  }
};

}  // namespace draftd::automaton
