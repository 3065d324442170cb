// What a set of occurrences adds up to.
#pragma once

#include <cstdint>

#include "kernels/blend/occurrence.h"

namespace draftd::blend {

// The match lengths that occurrences are counted at.
inline constexpr int kCountedLengths = 4;

// For the occurrences from one source. Each field is a sum or a maximum, so neither the order of
// the occurrences nor their split among lanes matters. A Word is one number; or, only
// for reading, one for each option.
template <typename Word>
struct SourceTallyOf {
  static constexpr int kRecencyBits = 26;
  static constexpr uint32_t kNewest = (1U << kRecencyBits) - 1;

  DRAFTD_HD void Add(const Occurrence& occurrence, Position end, bool in_output) {
    const uint32_t mask = occurrence.agreement;
    const auto length = static_cast<uint32_t>(occurrence.match_length());
    const uint32_t recency = kNewest - Min(end - occurrence.position, kNewest - 1);
    at_longest *= length <= longest();
    best = Max(best, length << kRecencyBits | recency);
    newest = Max(newest, recency * (length > 0));
    // Agreement, with near tokens worth more than far ones.
    const uint32_t close =
        Min(63U, 3 * Min(length, 4U) + 2 * PopCount(mask & 0xf) + PopCount(mask & 0xff) +
                     PopCount(mask & 0xffff) + PopCount(mask) / 2);
    closeness = Max(closeness, close);
    agreement = Max(agreement, PopCount(mask));
    near_agreement = Max(near_agreement, PopCount(mask & 0xff));
    vote += occurrence.vote();
    soft_vote += 1U << close / 4;
    // Anchors find places that the index finds too, and would count them twice.
    if (occurrence.anchor() >= 0) return;
    at_longest += length == longest();
    at_least += Bytes(length >= 1, length >= 2, length >= 3, length >= 5);
    others += Bytes(length >= 12, length == 0, in_output, false);
  }

  // Takes in the tally of other occurrences.
  DRAFTD_HD void Merge(const SourceTallyOf& other) {
    at_longest = (longest() >= other.longest() ? at_longest : 0) +
                 (other.longest() >= longest() ? other.at_longest : 0);
    best = Max(best, other.best);
    newest = Max(newest, other.newest);
    closeness = Max(closeness, other.closeness);
    agreement = Max(agreement, other.agreement);
    near_agreement = Max(near_agreement, other.near_agreement);
    vote += other.vote;
    soft_vote += other.soft_vote;
    at_least += other.at_least;
    others += other.others;
  }

  // Merge for a tally that other threads merge into too. Of at_longest it keeps the greater.
  DRAFTD_HD void MergeAtomically(const SourceTallyOf& other) {
    AtomicMax(best, other.best);
    AtomicMax(at_longest, other.at_longest);
    AtomicMax(newest, other.newest);
    AtomicMax(closeness, other.closeness);
    AtomicMax(agreement, other.agreement);
    AtomicMax(near_agreement, other.near_agreement);
    AtomicAdd(vote, other.vote);
    AtomicAdd(soft_vote, other.soft_vote);
    AtomicAdd(at_least, other.at_least);
    AtomicAdd(others, other.others);
  }

  DRAFTD_HD Word longest() const { return best >> kRecencyBits; }
  // How far before the source's end the newest longest match is.
  DRAFTD_HD Word best_age() const { return kNewest - (best & kNewest); }
  DRAFTD_HD Word matching(int counted_length) const {
    return at_least >> 8 * counted_length & 0xff;
  }
  DRAFTD_HD Word long_matches() const { return others & 0xff; }
  DRAFTD_HD Word skipped() const { return others >> 8 & 0xff; }
  DRAFTD_HD Word in_output() const { return others >> 16; }

  static DRAFTD_HD uint32_t Bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return a | b << 8 | c << 16 | d << 24;
  }

  Word best;  // Match length, then recency. Zero only if there is no occurrence.
  Word at_longest;
  Word newest;
  Word closeness;
  Word agreement;
  Word near_agreement;
  Word vote;
  Word soft_vote;
  // Counts of at most 32, a byte each.
  Word at_least;
  Word others;
};
using SourceTally = SourceTallyOf<uint32_t>;

// For the occurrences that propose one token, or for all of a query's. Starts zeroed.
template <typename Word>
struct TallyOf {
  static constexpr uint32_t kFar = 4095;
  static constexpr int kRouteBits = 8;

  // The part that is not a source's. Any threads may add at once.
  DRAFTD_HD void AddAnchors(const Occurrence& occurrence, const Cursor& cursor) {
    if (occurrence.anchor() >= 0) {
      AtomicOr(routes,
               1U << (kRouteBits * occurrence.anchor() + static_cast<int>(occurrence.route)));
    }
    DRAFTD_UNROLL
    for (int i = 0; i < kAnchors; ++i) {
      const Anchor& anchor = cursor.anchors[i];
      if (anchor.position == 0 || anchor.source != occurrence.source) continue;
      AtomicMax(nearness[i], kFar - Min(occurrence.position - anchor.position, kFar));
    }
  }

  DRAFTD_HD auto came_by(int anchor, Route route) const {
    return (routes >> (kRouteBits * anchor + static_cast<int>(route)) & 1) != 0;
  }
  DRAFTD_HD Word vote() const { return sources[kOwn].vote + sources[kCorpus].vote; }
  DRAFTD_HD Word longest() const {
    return Max(sources[kOwn].longest(), sources[kCorpus].longest());
  }

  SourceTallyOf<Word> sources[kSources];
  Word routes;
  Word nearness[kAnchors];  // kFar less the distance of the first occurrence after the anchor.
};
using Tally = TallyOf<uint32_t>;

}  // namespace draftd::blend
