// Finding the places in a source whose text resembles the end of the context.
#pragma once

#include <cstdint>

#include "kernels/blend/index.h"

namespace draftd::blend {

inline constexpr int kContextTokens = 32;
// Fills the context before the start of the history. It equals no stored token or separator.
inline constexpr Token kNothing = -2;

// The last tokens of the context, oldest first, with a margin of kNothing on each side.
struct Context {
  static constexpr int kMargin = 4;
  static constexpr int kPadded = kContextTokens + 2 * kMargin;

  DRAFTD_HD const Token* end() const { return padded + kMargin + kContextTokens; }

  // How far back the token is, or 0 if it is not there.
  DRAFTD_HD uint32_t LastSeen(Token token) const {
    uint32_t seen = 0;
    for (int i = 0; i < kContextTokens; ++i) {
      seen |= static_cast<uint32_t>(padded[kMargin + i] == token) << i;
    }
    return seen == 0 ? 0 : CountLeadingZeros(seen) + 1;
  }

  Token padded[kPadded];
};

// A query looks at 32 positions from each source's index and 32 around each anchor.
inline constexpr int kProbeGroups = int{kSources} + kAnchors;
inline constexpr int kGroupProbes = kWarpSize;
inline constexpr int kProbes = kProbeGroups * kGroupProbes;

// How a position was come upon.
enum class Route : uint8_t {
  kIndexed,  // It follows the context's last 1, 2 or 4 tokens.
  kSkipped,  // It follows the two tokens before the last, and then any token.
  kAligned,  // An anchor's copy has got here, if the tokens that it missed were substituted.
  kSlipped,  // Or here, if they were inserted, or one more was deleted.
  kNearby,   // It is shortly after an anchor, and follows the context's last token.
};

struct Probe {
  Position position;  // 0 for none.
  Route route;
};

// A bucket of each order, and the one that skips the last token. Longer orders come first, so that
// among equals the lowest probe is the newest longest match.
inline constexpr int kProbeTables = kOrders + 1;

DRAFTD_HD const Bucket& ProbedBucket(const SourceView& source, const Token* context_end,
                                     int table) {
  const bool skip = table == kOrders;
  return BucketFor(source.index, skip ? 1 : kOrders - 1 - table, context_end - (skip ? 1 : 0));
}

DRAFTD_HD Probe ProbeIndex(const SourceView& source, const Token* context_end, int lane) {
  if (source.size() == 0) return {};
  const int table = lane / kBucketSlots;
  const Position position = ProbedBucket(source, context_end, table).slots[lane % kBucketSlots];
  if (position == 0) return {};
  return table == kOrders ? Probe{position + 1, Route::kSkipped} : Probe{position, Route::kIndexed};
}

// The lanes of an anchor's group that are aligned or slipped, and so need no match at all.
DRAFTD_HD uint32_t UnconditionalLanes(const Anchor& anchor, int32_t context_length) {
  constexpr uint32_t kLongestInsertion = 8;
  constexpr uint32_t kLatestDeletion = 2;
  const auto gap = static_cast<uint32_t>(context_length - anchor.context_length);
  return 1 | (gap <= kLongestInsertion ? 2 : 0) | (gap <= kLatestDeletion ? 4 << gap : 0);
}

DRAFTD_HD Probe ProbeAnchor(const Anchor& anchor, int32_t context_length, int lane) {
  const auto gap = static_cast<uint32_t>(context_length - anchor.context_length);
  const auto distance = static_cast<uint32_t>(lane - 1);
  const bool slipped = (UnconditionalLanes(anchor, context_length) >> lane & 1) != 0;
  const bool exists = (anchor.position != 0) & (distance != gap);
  return {exists ? anchor.position + (lane == 0 ? gap : distance) : 0, lane == 0 ? Route::kAligned
                                                                       : slipped ? Route::kSlipped
                                                                                 : Route::kNearby};
}

// Whether the kContextTokens before `position` are all there, and side by side.
DRAFTD_HD bool HasWholeContext(const SourceView& source, Position position) {
  return position >= source.begin + kContextTokens && source.Offset(position) >= kContextTokens;
}

// The agreement of the kContextTokens before `text`, for a warp. Its lanes read from all over
// memory, so each takes aligned quads, and it is the context that is shifted, into its margins.
// Only `offset` tokens can be read, and the bits of the others mean nothing.
DRAFTD_HD uint32_t AgreementInQuads(const Token* text, uint32_t offset, const Context& context) {
  constexpr int kQuads = kContextTokens / 4 + 1;
  const uint32_t shift = offset % 4;
  const Token* const wanted = context.end() - kContextTokens - shift;
  Quad quads[kQuads];
  DRAFTD_UNROLL_ALL
  for (int i = 0; i < kQuads; ++i) {
    const uint32_t back = 4 * (kQuads - 1 - i);
    quads[i] = back <= offset ? LoadQuad(text - shift - back, 0) : Quad{};
  }
  uint32_t masks[2] = {};
  DRAFTD_UNROLL_ALL
  for (int i = 0; i < 4 * kQuads - 1; ++i) {
    if (quads[i / 4].words[i % 4] == static_cast<uint32_t>(wanted[i]))
      masks[i / 32] |= 1U << (31 - i % 32);
  }
  return static_cast<uint32_t>((uint64_t{masks[0]} << 32 | masks[1]) << shift >> 32);
}

// Bit i says whether the tokens i + 1 before `position` and before the context's end agree.
template <typename Lanes>
DRAFTD_HD uint32_t Agreement(const SourceView& source, const Context& context, Position position) {
  const uint32_t count = Min<uint32_t>(position - source.begin, kContextTokens);
  const uint32_t offset = source.Offset(position);
  const Token* const text = source.tokens + offset;
  if (Lanes::kCount > 1 && offset >= count) {
    return AgreementInQuads(text, offset, context) & UINT32_MAX >> (kContextTokens - count);
  }
  uint32_t mask = 0;
  if (Lanes::kCount == 1 && HasWholeContext(source, position)) {
    for (int i = -kContextTokens; i < 0; ++i) {
      mask |= static_cast<uint32_t>(text[i] == context.end()[i]) << (-1 - i);
    }
    return mask;
  }
  DRAFTD_NO_UNROLL
  for (uint32_t i = 0; i < count; ++i) {
    const Token token = source.tokens[source.Offset(position - 1 - i)];
    mask |= static_cast<uint32_t>(token == *(context.end() - 1 - i)) << i;
  }
  return mask;
}

DRAFTD_HD bool Holds(const SourceView& source, Position position) {
  return position > source.begin && position < source.end;
}

// Starts loading all that Verify will read for a position that the source holds.
DRAFTD_HD void PrefetchOccurrence(const SourceView& source, Position position) {
  constexpr uint32_t kStride = 16;  // A cache line.
  const uint32_t offset = source.Offset(position);
  DRAFTD_UNROLL
  for (uint32_t back = 0; back <= kContextTokens; back += kStride) {
    Prefetch(source.tokens + offset - Min(back, offset));
  }
  if (source.tags != nullptr) Prefetch(source.tags + offset / kLineTokens);
}

struct alignas(16) Occurrence {
  DRAFTD_HD int match_length() const { return CountTrailingZeros(~agreement); }
  // Negative if it came from an index.
  DRAFTD_HD int anchor() const { return probe / kGroupProbes - kSources; }

  DRAFTD_HD bool is_in_output(Position output_begin) const {
    return source == kOwn && position >= output_begin;
  }
  // As in Node.
  DRAFTD_HD uint32_t origin() const { return position | (source == kOwn ? 0 : kInCorpus); }

  // Own text counts double. Never zero.
  DRAFTD_HD uint32_t vote() const {
    const auto length = static_cast<uint32_t>(match_length());
    return (length * length + PopCount(agreement) + 1) * (source == kOwn ? 2 : 1);
  }

  Token token;
  Position position;
  uint32_t agreement;
  uint8_t probe;  // Unique in a query, and the last word in every tie.
  uint8_t source;
  Route route;
};

DRAFTD_HD Occurrence Unchecked(Probe probe, int group, int lane, int source) {
  return {.position = probe.position,
          .probe = static_cast<uint8_t>(group * kGroupProbes + lane),
          .source = static_cast<uint8_t>(source),
          .route = probe.route};
}

// Checks a probe against the text, and fills in the occurrence's text-dependent fields. Hash
// collisions and the request's own corpus lines drop out here.
template <typename Lanes>
DRAFTD_HD bool Verify(const SourceView& source, const Context& context, Tag own_tag,
                      Occurrence& occurrence) {
  const uint32_t offset = source.Offset(occurrence.position);
  const Token previous = source.tokens[(offset == 0 ? source.ring : offset) - 1];
  occurrence.token = source.tokens[offset];
  const Tag tag = source.tags == nullptr ? ~own_tag : source.tags[offset / kLineTokens];
  occurrence.agreement = Agreement<Lanes>(source, context, occurrence.position);
  // Without a branch, since no processor could predict one.
  const Route route = occurrence.route;
  // A slipped probe that proposes the last token again shows that the copy has not missed.
  const bool slipped_on = (route == Route::kSlipped) & (occurrence.token != context.end()[-1]);
  const bool unconditional = (route == Route::kAligned) | slipped_on;
  const uint32_t needed = route == Route::kSkipped ? 6 : unconditional ? 0 : 1;
  return (tag != own_tag) & (occurrence.token != kSeparator) & (previous != kSeparator) &
         ((occurrence.agreement & needed) == needed);
}

}  // namespace draftd::blend
