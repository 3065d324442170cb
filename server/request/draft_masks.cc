#include "server/request/draft_masks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "kernels/mask/job.h"
#include "kernels/mask/row.h"
#include "server/core/checks.h"

namespace draftd {
namespace {

bool AllowsAny(std::span<const uint32_t> mask, int64_t vocab_size) {
  for (size_t i = 0; i < mask.size(); ++i) {
    const int64_t tokens = vocab_size - static_cast<int64_t>(i) * mask::kWordBits;
    if (tokens > 0 && (mask[i] & mask::LowBits(tokens)) != 0) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<DraftMasks> DraftMasks::Create(std::span<const uint32_t> words, int32_t count,
                                              int64_t vocab_size, bool draft_past) {
  if (count == 0) return DraftMasks();
  DRAFTD_RETURN_IF_ERROR(CheckRange("mask_counts", count, 0, kMaxDraftTokens + 1));
  DraftMasks masks = {words, static_cast<int32_t>(words.size() / count)};
  if (vocab_size != kMaxVocabSize && int64_t{masks.width} * mask::kWordBits < vocab_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("masks of ", masks.width, " words do not cover a vocabulary of ", vocab_size));
  }
  DRAFTD_RETURN_IF_ERROR(CheckRange("mask_words", masks.width, 1, mask::kMaxDimension));
  if (vocab_size != kMaxVocabSize) {
    DRAFTD_RETURN_IF_ERROR(mask::CheckIsBitmask(masks.width, vocab_size));
  }
  // The last mask is for the token that the engine samples after the draft.
  if (!draft_past) masks.max_depth = count - 1;
  for (int32_t depth = 0; depth < count && !masks.dead_end; ++depth) {
    if (AllowsAny(words.subspan(depth * masks.width, masks.width), vocab_size)) continue;
    masks.dead_end = masks.max_depth = depth;
  }
  return masks;
}

std::span<const uint32_t> DraftMasks::Below(int32_t depth) const {
  return words.first(
      std::min(words.size(), static_cast<size_t>(std::min(depth, max_depth)) * width));
}

}  // namespace draftd
