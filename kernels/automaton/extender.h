// Online construction of a suffix automaton, in a form that can stop and go on.
#pragma once

#include <cstdint>

#include "kernels/automaton/edge_table.h"
#include "kernels/batch/automaton_layout.h"
#include "kernels/runtime/tasks.h"

namespace draftd::automaton {

// Slots [begin, end) of a table that are still to be copied, with CopySlots.
struct TableCopy {
  TableRef from;
  TableRef to;
  uint32_t begin;
  uint32_t end;
};

// Adding a token takes constant work on average, but one token can walk as many suffix links as
// the text is long, or double a table as large as the vocabulary. So work is metered in fuel: one
// unit visits a state or copies kCopySlots slots, which is about one trip to memory. Fuel is spent
// alike whatever the lanes, so both back ends stop at the same place.
template <typename Lanes>
class Extender {
 public:
  DRAFTD_HD Extender(const View& view, const Token* text, const Progress& progress, int64_t fuel)
      : view_(view), text_(text), progress_(progress), fuel_(fuel) {}

  // Adds tokens until `length` are indexed. Returns false if fuel or cells ran out first; the
  // automaton must not be queried until a later Extender has finished from progress(). It also
  // stops at a copy of more than one unit, so that more lanes can share it. The caller must then
  // make that large_copy(), and call again.
  DRAFTD_HD bool ExtendTo(int32_t length) {
    progress_.wanted_cells = 0;
    large_copy_ = {};
    if (progress_.indexed == 0) WriteOnce<Lanes>(view_.prefixes[kRoot], {kNoState, {}});
    while (progress_.indexed < length) {
      const Token token = text_[progress_.indexed];
      if (progress_.clone == kNoState && !AddEdges(token)) return false;
      if (progress_.clone != kNoState && !RedirectEdges(token)) return false;
    }
    return true;
  }

  DRAFTD_HD const Progress& progress() const { return progress_; }
  DRAFTD_HD const TableCopy& large_copy() const { return large_copy_; }

 private:
  // Gives an edge on `token` to each suffix that lacks one. Ends the token, or starts a clone.
  DRAFTD_HD bool AddEdges(Token token) {
    const Edge edge = {token, static_cast<StateId>(progress_.indexed) + 1};
    while (progress_.walker != kNoState) {
      if (--fuel_ < 0) return false;
      const State state = LoadWalker();
      const Lookup found = FindEdge<Lanes>(view_, progress_.walker, state, token);
      if (found.target != kRoot) return LinkOrClone(state.length + 1, found.target);
      if (found.slot != nullptr) {
        WriteOnce<Lanes>(*found.slot, edge);
        progress_.walker = state.link;
      } else if (!DoubleTable(state.table)) {
        return false;
      }
    }
    EndToken(kRoot);
    return true;
  }

  // `target` holds the longest repeated suffix, of `length` tokens. If it holds longer strings too,
  // the suffix moves to a clone.
  DRAFTD_HD bool LinkOrClone(int32_t length, StateId target) {
    State state = LoadState(view_, text_, target);
    if (state.length == length) {
      EndToken(target);
      return true;
    }
    PrefetchState(view_, text_, state.link);
    if (!CopyTable(state.table, state.table.size_class(), /*spare_cells=*/1)) return false;
    const uint32_t cell = progress_.used_cells++;
    state.length = length;
    progress_.split = target;
    progress_.clone = cell | kCloneBit;
    WriteOnce<Lanes>(view_.cells[cell].clone, state);
    WriteOnce<Lanes>(LinkOf(view_, target), progress_.clone);
    return true;
  }

  DRAFTD_HD bool RedirectEdges(Token token) {
    while (progress_.walker != kNoState) {
      if (--fuel_ < 0) return false;
      const State state = LoadWalker();
      const Lookup found = FindEdge<Lanes>(view_, progress_.walker, state, token);
      if (found.target != progress_.split) break;
      WriteOnce<Lanes>(found.slot->target, progress_.clone);
      progress_.walker = state.link;
    }
    EndToken(progress_.clone);
    return true;
  }

  DRAFTD_HD void EndToken(StateId link) {
    WriteOnce<Lanes>(view_.prefixes[++progress_.indexed], {link, {}});
    progress_.walker = link;
    progress_.split = progress_.clone = kNoState;
  }

  // The next state is fetched while this one's table is searched.
  DRAFTD_HD State LoadWalker() const {
    const State state = LoadState(view_, text_, progress_.walker);
    PrefetchState(view_, text_, state.link);
    return state;
  }

  // Doubles the walker's table, or gives it its first. The old cells are not used again; they sum
  // to less than the new.
  DRAFTD_HD bool DoubleTable(TableRef table) {
    const bool first = table.slots() == 0;
    if (!CopyTable(table, table.size_class() + 1, /*spare_cells=*/0)) return false;
    if (first) WriteOnce<Lanes>(view_.cells[table.first_cell()], Cell{});
    WriteOnce<Lanes>(TableOf(view_, progress_.walker), table);
    return true;
  }

  // Copies `table` to new cells and points it at them. A copy that stops short changes nothing
  // that a lookup can see, so the walk comes to the same copy again and it goes on from there.
  DRAFTD_HD bool CopyTable(TableRef& table, uint32_t size_class, uint32_t spare_cells) {
    const uint32_t cells = TableRef::CellsOf(size_class);
    if (cells + spare_cells > view_.cell_capacity - progress_.used_cells) {
      progress_.wanted_cells = cells + spare_cells;
      return false;
    }
    if (cells == 0) return true;
    const TableRef copy = TableRef::At(progress_.used_cells, size_class);
    if (const uint32_t begin = progress_.copied_slots; begin < table.slots()) {
      const int64_t units = Min<int64_t>(fuel_, CeilDiv(table.slots() - begin, kCopySlots));
      if (units == 0) return false;
      fuel_ -= units;
      progress_.copied_slots += static_cast<uint32_t>(units) * kCopySlots;
      if (table.slots() > kCopySlots) {
        large_copy_ = {table, copy, begin, progress_.copied_slots};
        return false;
      }
      CopySlots<Lanes>(view_, table, copy, 0);
    }
    progress_.copied_slots = 0;
    progress_.used_cells += cells;
    progress_.largest_table = Max(progress_.largest_table, cells);
    table = copy;
    return true;
  }

  const View view_;
  const Token* const text_;
  Progress progress_;
  int64_t fuel_;
  TableCopy large_copy_ = {};
};

// The whole team calls it. Returns whether there was anything to copy.
template <typename Team>
DRAFTD_HD bool MakeCopy(const View& view, const TableCopy& copy) {
  Deal<Team>(Team::group(), GroupTasks((copy.end - copy.begin) / kCopySlots, [&](uint32_t unit) {
               CopySlots<typename Team::Lanes>(view, copy.from, copy.to,
                                               copy.begin + unit * kCopySlots);
             }));
  return copy.end > copy.begin;
}

}  // namespace draftd::automaton
