// How a cursor moves from one query to the next.
#pragma once

#include <cstdint>

#include "kernels/blend/query.h"

namespace draftd::blend {

// The match that an anchor needs in order to move. One whose own copy has taken up again, and is as
// long as any, needs only the shortest of those lengths.
DRAFTD_HD uint32_t LengthToMove(int anchor, bool resumed) {
  return resumed || anchor == 0 ? 3 : anchor == 1 ? 10 : 24;
}

DRAFTD_HD uint16_t ClampedRun(uint32_t run) { return static_cast<uint16_t>(Min(run, 0xffffU)); }

// Writes the cursor for the query after one more token. Each anchor moves to the best occurrence,
// if that is long enough for it. All the lanes call it.
template <typename Lanes>
DRAFTD_HD void MoveCursor(const Query& query, Cursor& next) {
  // Match length, route, agreement, probe and, to find the occurrence again, its place.
  uint32_t best = 0;
  uint32_t best_of[kAnchors] = {};
  DRAFTD_NO_UNROLL
  for (uint32_t i = Lanes::index(); i < query.occurrence_count; i += Lanes::kCount) {
    const Occurrence occurrence = query.occurrences[i];
    if (occurrence.position == 0) continue;
    const uint32_t favour = occurrence.route == Route::kAligned ? 2
                            : occurrence.anchor() >= 0          ? 1
                                                                : 0;
    const uint32_t key = static_cast<uint32_t>(occurrence.match_length()) << 24 | favour << 22 |
                         PopCount(occurrence.agreement) << 16 | (0xffU - occurrence.probe) << 8 | i;
    best = Max(best, key);
    DRAFTD_UNROLL
    for (int a = 0; a < kAnchors; ++a) {
      if (occurrence.anchor() == a) best_of[a] = Max(best_of[a], key);
    }
  }
  best = Lanes::Greatest(best);
  const uint32_t longest = best >> 24;
  Cursor cursor = query.cursor;
  DRAFTD_UNROLL
  for (int a = 0; a < kAnchors; ++a) {
    const uint32_t own = Lanes::Greatest(best_of[a]);
    const bool resumed = own >> 24 == longest;
    if (longest < LengthToMove(a, resumed)) continue;
    const Occurrence occurrence = query.occurrences[(resumed ? own : best) & 0xff];
    Anchor& anchor = cursor.anchors[a];
    const auto gap = static_cast<uint32_t>(query.context_length - anchor.context_length);
    const bool unbroken = resumed && occurrence.route == Route::kAligned && gap < longest;
    anchor = {occurrence.position, query.context_length,
              ClampedRun(unbroken ? anchor.run + gap : longest), occurrence.source};
  }
  cursor.matched_two = cursor.matched_two << 1 | (longest >= 2 ? 1 : 0);
  cursor.matched_four = cursor.matched_four << 1 | (longest >= 4 ? 1 : 0);
  if (Lanes::index() == 0) next = cursor;
}

}  // namespace draftd::blend
