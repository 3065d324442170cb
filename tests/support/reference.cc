#include "tests/support/reference.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace draftd::test {
namespace {

using Text = std::span<const int32_t>;

// The leftmost occurrence of `pattern` that has a token after it; returns that token's place.
std::optional<size_t> FindFollower(Text haystack, Text pattern) {
  if (haystack.empty()) return std::nullopt;
  const auto found =
      std::search(haystack.begin(), haystack.end() - 1, pattern.begin(), pattern.end());
  if (found == haystack.end() - 1) return std::nullopt;
  return found - haystack.begin() + pattern.size();
}

}  // namespace

ReferenceDraft DraftByBruteForce(const ReferenceQuery& query) {
  constexpr int32_t kEndOfHint = -7;
  std::vector<int32_t> all = query.hint;
  if (!all.empty()) all.push_back(kEndOfHint);
  const size_t prompt_begin = all.size();
  all.insert(all.end(), query.prompt.begin(), query.prompt.end());
  const size_t output_begin = all.size();
  all.insert(all.end(), query.output.begin(), query.output.end());

  const Text text = all;
  const Text context = text.subspan(query.split_prompt ? output_begin : prompt_begin);
  std::vector<Text> haystacks = {text};
  if (query.split_prompt) haystacks = {text.first(output_begin), text.subspan(output_begin)};

  // If the last n tokens occur nowhere, neither do more of them.
  ReferenceDraft best;
  const int longest =
      std::min<int>(query.max_ngram.value_or(INT32_MAX), static_cast<int>(context.size()));
  for (int n = query.min_ngram; n <= longest && query.max_draft > 0; ++n) {
    const auto haystack = std::ranges::find_if(
        haystacks, [&](Text part) { return FindFollower(part, context.last(n)).has_value(); });
    if (haystack == haystacks.end()) break;
    const Text rest = haystack->subspan(FindFollower(*haystack, context.last(n)).value_or(0));
    best = {{}, n, static_cast<int>(rest.data() - text.data()) - static_cast<int>(prompt_begin)};
    for (const int32_t token : rest.first(std::min<size_t>(rest.size(), query.max_draft))) {
      if (token == kEndOfHint || std::ranges::count(query.forbidden, token) > 0) break;
      best.tokens.push_back(token);
    }
  }
  return best;
}

std::vector<int> ApplyThreshold(const std::vector<int>& tokens, int threshold) {
  std::vector<int> lengths;
  for (auto row = tokens.begin(); row != tokens.end(); ++row) {
    const int before = std::accumulate(tokens.begin(), row, 0);
    const auto active_after =
        std::count_if(row + 1, tokens.end(), [](int count) { return count > 0; });
    const int budget = threshold - before - static_cast<int>(active_after);
    lengths.push_back(*row == 0 ? 0 : std::max(1, std::min(*row, budget)));
  }
  return lengths;
}

}  // namespace draftd::test
