// The masks of one row of drafts: what a grammar allows at each depth.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/batch/token.h"

namespace draftd {

// Borrows its words. With none, it sets no bound.
struct DraftMasks {
  // `words` holds `count` masks of equal width. `draft_past` lets a draft go on where they end.
  static absl::StatusOr<DraftMasks> Create(std::span<const uint32_t> words, int32_t count,
                                           int64_t vocab_size, bool draft_past);

  // The masks of the depths below `depth`, end to end.
  std::span<const uint32_t> Below(int32_t depth) const;

  std::span<const uint32_t> words;
  int32_t width = 0;
  int32_t max_depth = kMaxDraftTokens;
  std::optional<int32_t> dead_end;  // The first depth at which nothing is allowed.
};

}  // namespace draftd
