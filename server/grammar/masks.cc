#include "server/grammar/masks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace draftd::grammar {

absl::Status CheckMaskWords(size_t words) {
  if (words * sizeof(uint32_t) <= kMaxGrammarMaskBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the masks of one call would take more than the limit of ", kMaxGrammarMaskBytes, " bytes"));
}

void FillPathMask(Matcher& matcher, std::span<const Token> path, std::span<uint32_t> mask) {
  const int32_t length = matcher.length();
  if (std::ranges::all_of(path, [&](Token token) { return matcher.Push(token); })) {
    matcher.FillMask(mask);
  }
  matcher.Rewind(length);
}

bool FillTreeMasks(Matcher& matcher, std::span<const Token> tokens,
                   std::span<const int32_t> parents, std::span<uint32_t> masks) {
  const size_t words = matcher.vocabulary().mask_words();
  bool dead_end = false;
  std::vector<Token> path;
  for (int32_t node = -1; node < std::ssize(tokens); ++node) {
    path.clear();
    for (int32_t i = node; i >= 0; i = parents[i]) path.push_back(tokens[i]);
    std::ranges::reverse(path);
    const std::span<uint32_t> mask = masks.subspan((node + 1) * words, words);
    FillPathMask(matcher, path, mask);
    dead_end |= std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
  }
  return dead_end;
}

}  // namespace draftd::grammar
