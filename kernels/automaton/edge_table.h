// A state's edges: finding one, and copying or doubling the table that holds those not inline.
//
// A table is an array of buckets of 32 slots (or one smaller bucket). A token belongs to one
// bucket, in any slot, so a warp answers a lookup with one load. A full bucket doubles its table,
// and an edge then either keeps its index or moves up by the old size. Doubling is thus an
// element-wise copy with no probing: lanes share it, and it can stop at any slot.
#pragma once

#include <cstdint>

#include "kernels/batch/automaton_layout.h"
#include "kernels/runtime/lanes.h"

namespace draftd::automaton {

inline constexpr uint32_t kBucketSlots = kWarpSize;
// Slots copied for one unit of fuel: as many as a warp keeps in flight at once.
inline constexpr uint32_t kCopySlots = 16 * kWarpSize;

// Seeded, because a caller who could aim 33 tokens at one bucket could make a table of any size.
DRAFTD_HD uint32_t HashToken(Token token, uint32_t seed) {
  uint32_t hash = (static_cast<uint32_t>(token) ^ seed) * 0x9e3779b1U;
  hash = (hash ^ hash >> 15) * 0x85ebca6bU;
  return hash ^ hash >> 13;
}

DRAFTD_HD Edge* SlotsOf(const View& view, TableRef table) {
  return reinterpret_cast<Edge*>(view.cells + table.first_cell());
}

DRAFTD_HD uint32_t BucketWidth(TableRef table) { return Min(table.slots(), kBucketSlots); }

DRAFTD_HD Edge* BucketFor(const View& view, TableRef table, Token token) {
  const uint32_t first_slots = table.slots() - BucketWidth(table);
  return SlotsOf(view, table) + (HashToken(token, view.hash_seed) & first_slots);
}

struct Lookup {
  StateId target;  // kRoot if there is no such edge.
  // Where the edge is, or else where it can go. Null if its bucket is full, and for a prefix
  // state's implied edge, which never changes.
  Edge* slot;
};

template <typename Lanes>
DRAFTD_HD Lookup FindEdge(const View& view, StateId id, const State& state, Token token) {
  const uint32_t slots = state.table.slots();
  if ((id & kCloneBit) != 0) {
    Edge* stored = view.cells[id & ~kCloneBit].clone.edges;
    DRAFTD_UNROLL
    for (int i = 0; i < kInlineEdges; ++i) {
      const Edge edge = state.edges[i];
      // The clone of a prefix state can have both a vacant inline slot and a table.
      if (edge.target == kRoot ? slots == 0 : edge.token == token) return {edge.target, stored + i};
    }
  } else if (state.edges[0].token == token) {
    return {state.edges[0].target, nullptr};
  }

  if (slots == 0) return {kRoot, nullptr};
  const uint32_t width = BucketWidth(state.table);
  Edge* bucket = BucketFor(view, state.table, token);
  // Ranks the edge itself before any vacant slot, so that one reduction finds either.
  uint32_t rank = 2 * kBucketSlots;
  StateId target = kRoot;
  for (uint32_t i = Lanes::index(); i < width; i += Lanes::kCount) {
    const Edge edge = bucket[i];
    if (edge.target == kRoot) {
      rank = Min(rank, kBucketSlots + i);
    } else if (edge.token == token) {
      rank = i;
      target = edge.target;
      break;
    }
  }
  rank = Lanes::Least(rank);
  return {Lanes::Greatest(target),
          rank < 2 * kBucketSlots ? bucket + rank % kBucketSlots : nullptr};
}

// Copies slots [begin, begin + kCopySlots) of `from`, as far as it has them, into `to`, which is
// of the same size or of twice that.
template <typename Lanes>
DRAFTD_HD void CopySlots(const View& view, TableRef from, TableRef to, uint32_t begin) {
  constexpr uint32_t kPerLane = kCopySlots / Lanes::kCount;
  const uint32_t slots = from.slots();
  const uint32_t first = begin + Lanes::index();
  const Edge* source = SlotsOf(view, from);
  Edge* destination = SlotsOf(view, to);

  // All loads come before any store, so that they overlap.
  Edge edges[kPerLane];
  DRAFTD_UNROLL
  for (uint32_t i = 0; i < kPerLane; ++i) {
    if (first + i * Lanes::kCount >= slots) break;
    edges[i] = source[first + i * Lanes::kCount];
  }
  DRAFTD_UNROLL
  for (uint32_t i = 0; i < kPerLane; ++i) {
    const uint32_t slot = first + i * Lanes::kCount;
    if (slot >= slots) break;
    uint32_t shift = 0;
    if (to.slots() > slots) {
      if (slots >= kBucketSlots) shift = HashToken(edges[i].token, view.hash_seed) & slots;
      destination[slot + (shift ^ slots)] = Edge{};
    }
    destination[slot + shift] = edges[i];
  }
  Lanes::Sync();
}

}  // namespace draftd::automaton
