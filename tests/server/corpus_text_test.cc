// A corpus's queue of lines, against a plain list. The sizes make it both share and copy blocks.
#include <random>

#include "server/corpus/text.h"
#include "tests/support/backend_test.h"

namespace draftd::test {
namespace {

// Each line's second token, and the time of its load or else 0.
using Lines = std::vector<std::pair<Token, int64_t>>;

Lines LinesOf(const CorpusText& text) {
  Lines lines;
  for (uint64_t number = text.begin(); number < text.end(); ++number) {
    lines.emplace_back(text.line(number).tokens[1], 0);
  }
  for (const auto& [begin, end, stamp] : text.loads()) {
    for (uint64_t number = begin; number < end; ++number) {
      lines.at(number - text.begin()).second = stamp.time;
    }
  }
  return lines;
}

TEST(CorpusTextTest, IsAListOfLinesAndItsCopiesNeverChange) {
  std::mt19937 random(5);
  const auto published = [](const auto& line) { return line.second == 0; };
  CorpusText text;
  Lines model;
  Token next = 0;
  for (int64_t time = 1; time < 400; ++time) {
    const CorpusText copy = text;
    const Lines before = model;
    std::vector<blend::Line> added(random() % (random() % 4 == 0 ? 9000 : 40));
    const auto kind = random() % 16;
    if (kind < 10) {
      for (blend::Line& line : added) {
        model.emplace_back(line.tokens[1] = next++, kind < 5 ? 0 : time);
      }
    }
    if (kind < 5) {
      ASSERT_OK(text.Append(added));
    } else if (kind < 10) {
      CorpusText load;
      ASSERT_OK(load.Append(added));
      ASSERT_OK(load.MarkLoaded(added.size(), {.time = time}));
      ASSERT_OK(text.Append(load));
    } else if (kind < 12) {
      model.erase(model.begin(), model.begin() + std::min(std::ssize(added), std::ssize(model)));
      text.KeepNewest(model.size());
    } else if (kind < 15) {
      ASSERT_OK(text.PutPublishedFirst(SIZE_MAX));
      std::stable_partition(model.begin(), model.end(), published);
      ASSERT_TRUE(model == before ? text.begin() == copy.begin() : text.begin() > copy.end());
    } else {
      const int64_t since = std::max<int64_t>(1, time - 30);
      ASSERT_OK(text.KeepLoadsSince(since));
      std::erase_if(model, [&](const auto& line) { return line.second < since; });
    }
    ASSERT_TRUE(LinesOf(text) == model && LinesOf(copy) == before) << time;
    ASSERT_EQ(text.published_lines(), std::ranges::count_if(model, published));
  }
}

}  // namespace
}  // namespace draftd::test
