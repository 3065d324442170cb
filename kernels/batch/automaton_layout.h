// How a suffix automaton lies in memory. Everything is an index, so a byte copy relocates it.
//
// A text of n tokens has n + 1 prefix states and at most n clones. The state of the prefix of
// length i has id i, length i, and an edge on text[i] to state i + 1; only its link and any further
// edges are stored. That is 8 bytes for two thirds of all states. A clone is one 32-byte cell (a
// DRAM sector) with two edges inline. Further edges go to a table of cells: see edge_table.h.
#pragma once

#include <cstdint>

#include "kernels/batch/token.h"
#include "kernels/common/portable.h"

namespace draftd::automaton {

using StateId = uint32_t;
inline constexpr StateId kRoot = 0;
inline constexpr StateId kNoState = 0xffffffff;
// Set in a clone's id, whose other bits are the index of its cell.
inline constexpr StateId kCloneBit = 0x80000000;

// No edge leads to the root, so a zeroed edge is a vacant slot.
struct alignas(8) Edge {
  Token token;
  StateId target;
};

inline constexpr uint32_t kEdgesPerCell = 4;
inline constexpr int kInlineEdges = 2;

// Names a run of cells whose count is a power of two. Zero names none.
struct TableRef {
  static constexpr uint32_t kSizeBits = 5;
  static constexpr uint32_t kMaxCells = 1U << (32 - kSizeBits);

  static DRAFTD_HD TableRef At(uint32_t first_cell, uint32_t size_class) {
    return {first_cell << kSizeBits | size_class};
  }
  static DRAFTD_HD uint32_t CellsOf(uint32_t size_class) { return (1U << size_class) >> 1; }

  DRAFTD_HD uint32_t first_cell() const { return bits >> kSizeBits; }
  DRAFTD_HD uint32_t size_class() const { return bits & ((1U << kSizeBits) - 1); }
  DRAFTD_HD uint32_t slots() const { return CellsOf(size_class()) * kEdgesPerCell; }

  uint32_t bits;
};

struct alignas(8) PrefixState {
  StateId link;
  TableRef table;
};

// A clone as it is stored, and any state once it is loaded.
struct alignas(16) State {
  int32_t length;     // Of its longest string.
  int32_t first_end;  // The position after the leftmost occurrence of its strings.
  StateId link;
  TableRef table;
  Edge edges[kInlineEdges];
};

union Cell {
  State clone;
  Edge slots[kEdgesPerCell];
};
static_assert(sizeof(Cell) == 32);

// How far construction has come. It can stop in the middle of a token and go on from here, on
// either back end. The default value is the automaton of the empty text, over any memory.
struct Progress {
  int32_t indexed = 0;  // Tokens wholly added.
  // The next state on the walk for token `indexed`. Between tokens: the last state's link.
  StateId walker = kNoState;
  // While edges into `split` are being turned to its new `clone`; otherwise kNoState.
  StateId split = kNoState;
  StateId clone = kNoState;
  uint32_t used_cells = 0;
  uint32_t copied_slots = 0;   // Of a table that is being copied to the first unused cell.
  uint32_t wanted_cells = 0;   // Unused cells that were needed, if it stopped for lack of them.
  uint32_t largest_table = 0;  // In cells.
};

// Borrowed storage. `prefixes` has room for one entry more than the text has tokens.
struct View {
  PrefixState* prefixes = nullptr;
  Cell* cells = nullptr;
  uint32_t cell_capacity = 0;
  uint32_t hash_seed = 0;
};

// Reads a state. A prefix state must have a token after it in `text`.
DRAFTD_HD State LoadState(const View& view, const Token* text, StateId id) {
  if ((id & kCloneBit) != 0) return view.cells[id & ~kCloneBit].clone;
  const PrefixState prefix = view.prefixes[id];
  const auto length = static_cast<int32_t>(id);
  return {length, length, prefix.link, prefix.table, {{text[id], id + 1}, {}}};
}

DRAFTD_HD void PrefetchState(const View& view, const Token* text, StateId id) {
  if (id == kNoState) return;
  if ((id & kCloneBit) != 0) {
    Prefetch(&view.cells[id & ~kCloneBit]);
  } else {
    Prefetch(&view.prefixes[id]);
    Prefetch(&text[id]);
  }
}

DRAFTD_HD StateId& LinkOf(const View& view, StateId id) {
  return (id & kCloneBit) != 0 ? view.cells[id & ~kCloneBit].clone.link : view.prefixes[id].link;
}

DRAFTD_HD TableRef& TableOf(const View& view, StateId id) {
  return (id & kCloneBit) != 0 ? view.cells[id & ~kCloneBit].clone.table : view.prefixes[id].table;
}

}  // namespace draftd::automaton
