#include "server/request/explanation.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace draftd {
namespace {

// Enough to know a passage again, on one line of a terminal.
constexpr int32_t kTokensBefore = 8;
constexpr int32_t kTokensAfter = 4;

// The tokens at `count` origins from `first` on, with a separator wherever there is none.
std::vector<Token> TextAt(int64_t first, size_t count, const History& history) {
  std::vector<Token> tokens(count, kSeparator);
  for (int64_t at = std::max<int64_t>(first, 0);
       at < std::min<int64_t>(first + std::ssize(tokens), history.text_length()); ++at) {
    tokens[at - first] = history.text()[at];
  }
  return tokens;
}

void Quote(const LastDraft& draft, const History& history, const Corpus* corpus,
           QuotedPassage& passage) {
  const bool in_corpus = passage.place.source == Source::kCorpus;
  if (!passage.place.is_in_text() || (in_corpus && corpus == nullptr)) return;
  const int64_t first =
      int64_t{draft.node(passage.nodes.front()).origin & ~blend::kInCorpus} - kTokensBefore;
  const size_t count = kTokensBefore + passage.nodes.size() + kTokensAfter;
  const std::vector<Token> text =
      in_corpus ? corpus->TextAt(first, count) : TextAt(first, count, history);
  const auto begin = text.begin() + kTokensBefore;
  const auto end = text.end() - kTokensAfter;
  // The text may have been evicted or renumbered since.
  const auto is_drafted = [&](Token token, int32_t node) { return token == draft.tokens()[node]; };
  if (!std::equal(begin, end, passage.nodes.begin(), is_drafted)) return;
  passage.before.assign(std::find(std::reverse_iterator(begin), text.rend(), kSeparator).base(),
                        begin);
  passage.after.assign(end, std::find(end, text.end(), kSeparator));
}

bool Continues(const QuotedPassage& passage, int32_t parent, const Place& place) {
  const Place& first = passage.place;
  const auto step = first.is_in_text() ? std::ssize(passage.nodes) : 0;
  return passage.nodes.back() == parent && place.source == first.source &&
         place.position == first.position + step;
}

}  // namespace

ExplainedDraft ExplainDraft(const LastDraft& draft, const History& history, const Corpus* corpus) {
  ExplainedDraft result = {.history_length = draft.history_length(),
                           .provisional = {draft.provisional().begin(), draft.provisional().end()},
                           .tokens = {draft.tokens().begin(), draft.tokens().end()}};
  for (int32_t i = 0; i < std::ssize(result.tokens); ++i) {
    const blend::Node node = draft.node(i);
    result.parents.push_back(node.parent);
    result.probabilities.push_back(static_cast<float>(node.probability) / blend::kCertain);
    const Place place = draft.starts().PlaceOf(node.origin);
    const auto passage = std::ranges::find_if(result.passages, [&](const QuotedPassage& each) {
      return Continues(each, node.parent, place);
    });
    if (passage == result.passages.end()) {
      result.passages.push_back({{i}, place});
    } else {
      passage->nodes.push_back(i);
    }
  }
  for (QuotedPassage& passage : result.passages) Quote(draft, history, corpus, passage);
  return result;
}

bool RequestSearch::Matches(absl::string_view request_name) const {
  if (!as_word || name.empty()) return request_name == name;
  const auto is_edge = [&](size_t at) {
    return at >= request_name.size() || !absl::ascii_isalnum(request_name[at]);
  };
  for (size_t at = 0; (at = request_name.find(name, at)) != absl::string_view::npos; ++at) {
    if ((at == 0 || is_edge(at - 1)) && is_edge(at + name.size())) return true;
  }
  return false;
}

}  // namespace draftd
