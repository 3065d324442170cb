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

Tokens Edited(std::span<const trace::Recording> trace, const Tokens& response,
              size_t unused_passages, std::mt19937_64& random) {
  const auto append_other = [&](size_t count, Tokens& to) {
    const Tokens& other = trace[random() % trace.size()].response;
    AppendPart(other, random() % other.size(), count, to);
  };
  std::vector<Tokens> passages(unused_passages);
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
  Tokens text;
  for (; !passages.empty(); passages.pop_back()) {
    std::swap(passages[random() % passages.size()], passages.back());
    text.insert(text.end(), passages.back().begin(), passages.back().end());
  }
  return text;
}

}  // namespace

std::vector<trace::Recording> MakeQuotingTrace(std::span<const trace::Recording> trace,
                                               size_t tokens, std::mt19937_64& random) {
  std::vector<trace::Recording> made;
  for (size_t next = 0, total = 0; next < trace.size() && total < tokens; ++next) {
    trace::Recording recording = {.prompt = trace[next].prompt};
    AppendPart(trace[next].response, 0, kLongestResponse, recording.response);
    total += recording.response.size();
    if (next % 3 == 0) {
      // An earlier answer to the same prompt, which only the corpus will hold.
      made.push_back(
          {.prompt = recording.prompt, .response = Edited(trace, recording.response, 0, random)});
      total += made.back().response.size();
    } else {
      recording.prompt = Edited(trace, recording.response, kUnusedPassages, random);
    }
    made.push_back(std::move(recording));
  }
  return made;
}

}  // namespace draftd::train
