// What all policies do with a row: store its new tokens, and copy a draft out of its text.
#pragma once

#include <cstdint>

#include "kernels/batch/row.h"
#include "kernels/runtime/lanes.h"

namespace draftd {

// The token at `position` of the row's context, whether or not it has been stored yet.
DRAFTD_HD Token ContextToken(const BatchView& batch, const Row& row, int32_t position) {
  return position < row.stored ? row.text[position]
                               : batch.payload[row.payload_begin + position - row.stored];
}

// Stores the new and the provisional tokens. The next batch writes over the provisional ones.
template <typename Lanes>
DRAFTD_HD void StoreTokens(const BatchView& batch, const Row& row) {
  DRAFTD_NO_UNROLL
  for (int32_t i = row.stored + Lanes::index(); i < row.context_length(); i += Lanes::kCount) {
    row.text[i] = batch.payload[row.payload_begin + i - row.stored];
  }
  Lanes::Sync();
}

DRAFTD_HD const Token* ForbiddenTokens(const BatchView& batch, const Row& row) {
  return batch.payload + (row.payload_begin + row.context_length() - row.stored);
}

// What the grammar allows at one depth of a draft. Without words, it allows everything.
struct DraftMask {
  DRAFTD_HD bool Allows(Token token) const {
    const auto bit = static_cast<uint32_t>(token);
    return words == nullptr || (bit / 32 < word_count && (words[bit / 32] >> bit % 32 & 1) != 0);
  }

  const int32_t* words = nullptr;
  uint32_t word_count = 0;
};

DRAFTD_HD DraftMask MaskAt(const BatchView& batch, const Row& row, int32_t depth) {
  if (depth >= row.mask_count) return {};
  return {ForbiddenTokens(batch, row) + row.forbidden_count + depth * row.mask_words,
          static_cast<uint32_t>(row.mask_words)};
}

DRAFTD_HD bool MayDraft(const BatchView& batch, const Row& row, Token token) {
  const Token* forbidden = ForbiddenTokens(batch, row);
  int32_t low = 0;
  int32_t high = row.forbidden_count;
  while (low < high) {
    const int32_t middle = (low + high) / 2;
    if (forbidden[middle] == token) return false;
    if (forbidden[middle] < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return token != kSeparator;
}

// For a position in the row's text, or a blend::Node's origin.
DRAFTD_HD Source SourceAt(const Row& row, uint32_t origin) {
  if ((origin & blend::kInCorpus) != 0) return Source::kCorpus;
  if (origin == blend::kFromForecast) return Source::kForecast;
  const auto position = static_cast<int32_t>(origin);
  if (position < row.prompt_begin) return Source::kHint;
  return position < row.output_begin ? Source::kPrompt : Source::kOutput;
}

// An earlier occurrence of the context's last `length` tokens, followed by position `next`.
struct Match {
  int32_t length = 0;
  int32_t next = 0;
};

// Drafts the text from the match up to `end`, cut before the first token that may not be drafted.
template <typename Lanes>
DRAFTD_HD void CopyDraft(const BatchView& batch, const Row& row, Match match, int32_t end,
                         Outcome& outcome) {
  if (match.length < row.min_match) return;
  int32_t count = Min(row.max_draft, end - match.next);
  for (int32_t i = Lanes::index(); i < count; i += Lanes::kCount) {
    const Token token = row.text[match.next + i];
    batch.drafts[row.draft_begin + i] = token;
    if (!MayDraft(batch, row, token) || !MaskAt(batch, row, i).Allows(token)) count = i;
  }
  count = static_cast<int32_t>(Lanes::Least(count));
  if (Lanes::index() == 0) {
    outcome.draft_length = count;
    outcome.match_length = match.length;
    outcome.source = SourceAt(row, match.next);
    outcome.copied_from = match.next;
  }
}

}  // namespace draftd
