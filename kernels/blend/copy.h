// Looking ahead along a copy, whose next tokens are known before any query has confirmed them.
#pragma once

#include <cstdint>

#include "kernels/blend/cursor.h"

namespace draftd::blend {

// The match that proposed a token.
struct Copy {
  DRAFTD_HD int source() const { return (origin & kInCorpus) != 0 ? kCorpus : kOwn; }
  DRAFTD_HD Position position() const { return origin & ~kInCorpus; }

  uint32_t origin;         // As in Node.
  uint32_t match_length;   // Zero if the token is no copy.
  int32_t context_length;  // Before the token.
};

// What MoveCursor would probably make of the cursor in so many queries, from the one after the
// copy's token on, if the copy held and stayed the best.
DRAFTD_HD Cursor FollowCopy(Cursor cursor, const Copy& copy, uint32_t queries) {
  const uint32_t length = copy.match_length + queries;
  const int32_t context_length = copy.context_length + static_cast<int32_t>(queries);
  const Position position = copy.position() + queries;
  DRAFTD_UNROLL
  for (int a = 0; a < kAnchors; ++a) {
    Anchor& anchor = cursor.anchors[a];
    const auto gap = static_cast<uint32_t>(context_length - anchor.context_length);
    const bool resumed = anchor.source == copy.source() && anchor.position + gap == position;
    if (copy.match_length == 0 || length < LengthToMove(a, resumed)) continue;
    anchor = {position, context_length,
              ClampedRun(resumed && gap < length ? anchor.run + gap : length),
              static_cast<uint16_t>(copy.source())};
  }
  const auto last_of_at_least = [&](uint32_t least) {
    return (1U << Min(queries, Max(length + 1, least) - least)) - 1;
  };
  cursor.matched_two = cursor.matched_two << queries | last_of_at_least(2);
  cursor.matched_four = cursor.matched_four << queries | last_of_at_least(4);
  return cursor;
}

// The context's last token is a copy if the last step's query had one, which went on with it. The
// row's new tokens need not have been stored.
DRAFTD_HD Copy CopyBehindLastToken(const BatchView& batch, const Row& row, const Anchor& anchor,
                                   Token last) {
  const SourceView& corpus = row.blend.corpus;
  const auto position = static_cast<int32_t>(anchor.position);
  if (position == 0 || anchor.context_length + 1 != row.context_length()) return {};
  const bool held =
      anchor.source == kOwn
          ? position < anchor.context_length && ContextToken(batch, row, position) == last
          : Holds(corpus, position) && corpus.tokens[corpus.Offset(position)] == last;
  if (!held) return {};
  return {anchor.position | (anchor.source == kOwn ? 0 : kInCorpus),
          Min<uint32_t>(anchor.run, kContextTokens), anchor.context_length};
}

// The token so many after a copy's own, or kNothing. The copy's is at `own`, and has `known` tokens
// before it. A copy of the request's text that catches up with itself is a loop, and goes round.
DRAFTD_HD Token CopiedToken(const Sources& sources, const Copy& copy, int after, const Token* own,
                            int known) {
  const SourceView& text = sources.texts[copy.source()];
  if (copy.source() == kOwn) {
    const int32_t period = copy.context_length - static_cast<int32_t>(copy.position());
    after %= period;
    if (period - after <= known) return own[after - period];
  }
  const Position position = copy.position() + after;
  return Holds(text, position) ? text.tokens[text.Offset(position)] : kNothing;
}

}  // namespace draftd::blend
