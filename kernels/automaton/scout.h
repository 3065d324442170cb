// Bringing into the cache what a row's new tokens will make its automaton read.
//
// Adding a token walks up suffix links, and each state is a trip to memory that waits for the last.
// But those states stand for the text's last few tokens, so they can also be found from the root,
// by walks that do not wait for each other. On the GPU, other warps take those walks meanwhile.
#pragma once

#include <cstdint>

#include "kernels/automaton/edge_table.h"
#include "kernels/batch/row_ops.h"

namespace draftd::automaton {

// One goes on from the longest match. Each of the others starts at the root, with one of the last
// few old tokens or the first few new ones.
inline constexpr int kScouts = 9;

// It only reads, while the automaton is being extended. That changes an old state one whole word at
// a time, and a scout turns back at whatever is newer than the batch. So it reads nothing that has
// not been written, and what it finds decides only what else it reads.
template <typename Lanes>
class Scout {
 public:
  DRAFTD_HD Scout(const BatchView& batch, const Row& row, const Progress& progress)
      : batch_(batch), row_(row), progress_(progress) {}

  DRAFTD_HD void Run(int number) const {
    constexpr int32_t kOldTokens = 3;
    constexpr int32_t kStepsFromRoot = 4;
    constexpr int32_t kStepsFromMatch = 8;
    const bool first = number == 0;
    if (first) FetchEnds();
    Walk(first ? progress_.walker : kRoot,
         progress_.indexed + (first ? 0 : number - 1 - kOldTokens),
         first ? kStepsFromMatch : kStepsFromRoot);
  }

 private:
  // Reads the states of the tokens from `position` on.
  DRAFTD_HD void Walk(StateId id, int32_t position, int32_t steps) const {
    if (position < 0 || position > row_.length) return;
    const int32_t end = Min(position + steps, row_.length);
    while (IsOld(id)) {
      const Token token = position < end ? ContextToken(batch_, row_, position) : kSeparator;
      const State state = LoadState(row_.automaton, row_.text, id);
      PrefetchState(row_.automaton, row_.text, state.link);
      if (position == row_.length) Prefetch(row_.text + state.first_end);
      if (position++ >= end) return;
      // Lanes may have seen different versions of the state, and must still go on together.
      id = Lanes::Greatest(TargetOf(state, token));
      if (id == kRoot) return;
    }
  }

  // As far as this lane's share of the edges tells.
  DRAFTD_HD StateId TargetOf(const State& state, Token token) const {
    StateId target = kRoot;
    const auto consider = [&](Edge edge) { target |= edge.token == token ? edge.target : kRoot; };
    consider(state.edges[0]);
    consider(state.edges[1]);
    if (target != kRoot || state.table.first_cell() >= progress_.used_cells) return target;
    const Edge* const bucket = BucketFor(row_.automaton, state.table, token);
    ForEachLane<Lanes>(BucketWidth(state.table), [&](int slot) { consider(bucket[slot]); });
    return target;
  }

  // Reads the lines that new states will be written to, and then read back from.
  DRAFTD_HD void FetchEnds() const {
    constexpr uint32_t kCells = 16;
    const View& view = row_.automaton;
    ForEachLane<Lanes>(kCells, [&](uint32_t i) {
      Prefetch(view.cells + Min(progress_.used_cells + i, view.cell_capacity - 1));
      Prefetch(view.prefixes + Min<int32_t>(progress_.indexed + i, row_.length));
    });
  }

  DRAFTD_HD bool IsOld(StateId id) const {
    return (id & kCloneBit) != 0 ? (id & ~kCloneBit) < progress_.used_cells
                                 : id < static_cast<StateId>(progress_.indexed);
  }

  const BatchView& batch_;
  const Row& row_;
  const Progress progress_;
};

}  // namespace draftd::automaton
