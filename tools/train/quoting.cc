#include "tools/train/quoting.h"

#include <algorithm>

namespace draftd::train {
namespace {

using trace::Tokens;

constexpr size_t kLongestResponse = 400;
// An answer quotes phrases from all over. A rewrite keeps long stretches, in their order.
constexpr size_t kMeanQuote = 8;
constexpr size_t kMeanKept = 40;
constexpr size_t kMeanEdit = 2;
constexpr size_t kBetweenPassages = 60;
constexpr size_t kUnusedPassages = 5;
constexpr size_t kUnusedPassageTokens = 150;

// By hand, because the standard's distributions differ from one library to the next.
size_t Geometric(size_t mean, std::mt19937_64& random) {
  size_t count = 0;
  while (random() % (mean + 1) != 0) ++count;
  return count;
}

void AppendPart(const Tokens& from, size_t begin, size_t count, Tokens& to) {
  const auto part = std::span(from).subspan(begin, std::min(count, from.size() - begin));
  to.insert(to.end(), part.begin(), part.end());
}

Tokens QuotedPrompt(std::span<const trace::Recording> trace, const Tokens& response,
                    std::mt19937_64& random) {
  const auto append_other = [&](size_t count, Tokens& to) {
    const Tokens& other = trace[random() % trace.size()].response;
    AppendPart(other, random() % other.size(), count, to);
  };
  std::vector<Tokens> passages(kUnusedPassages);
  for (Tokens& passage : passages) append_other(kUnusedPassageTokens, passage);
  passages.emplace_back();
  const bool rewrite = random() % 2 == 0;
  for (size_t next = 0; next < response.size();) {
    const size_t quote = 1 + Geometric(rewrite ? kMeanKept : kMeanQuote, random);
    AppendPart(response, next, quote, passages.back());
    next += quote + Geometric(kMeanEdit, random);
    append_other(Geometric(kMeanEdit, random), passages.back());
    if (rewrite || random() % 3 != 0) continue;
    append_other(kBetweenPassages, passages.back());
    passages.emplace_back();
  }
  Tokens prompt;
  for (; !passages.empty(); passages.pop_back()) {
    std::swap(passages[random() % passages.size()], passages.back());
    prompt.insert(prompt.end(), passages.back().begin(), passages.back().end());
  }
  return prompt;
}

}  // namespace

std::vector<trace::Recording> MakeQuotingTrace(std::span<const trace::Recording> trace,
                                               size_t tokens, std::mt19937_64& random) {
  std::vector<trace::Recording> made;
  for (size_t total = 0; made.size() < trace.size() && total < tokens;) {
    const Tokens& response = trace[made.size()].response;
    trace::Recording& recording = made.emplace_back();
    AppendPart(response, 0, kLongestResponse, recording.response);
    recording.prompt = QuotedPrompt(trace, recording.response, random);
    total += recording.response.size();
  }
  return made;
}

}  // namespace draftd::train
