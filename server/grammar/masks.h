// The masks of the places in a draft.
#pragma once

#include <cstdint>
#include <span>

#include "server/grammar/matcher.h"

namespace draftd::grammar {

// RESOURCE_EXHAUSTED if one call's masks would be that many words, which is more than the limit.
absl::Status CheckMaskWords(size_t words);

// Both take masks that are all zeros, and leave them so after an illegal token. They leave the
// matcher where it was.

// Fills the mask of what may follow `path`.
void FillPathMask(Matcher& matcher, std::span<const Token> path, std::span<uint32_t> mask);

// Fills the mask of what may come next, and then one for what may follow each token of a tree. A
// parent comes before its children, and -1 is none. Returns whether any of them allows nothing.
bool FillTreeMasks(Matcher& matcher, std::span<const Token> tokens,
                   std::span<const int32_t> parents, std::span<uint32_t> masks);

}  // namespace draftd::grammar
