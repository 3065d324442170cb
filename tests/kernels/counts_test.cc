// A corpus's counts, against maps of contexts.
#include "kernels/blend/counts.h"

#include <cmath>
#include <map>
#include <set>

#include "kernels/blend/count_table.h"
#include "tests/support/backend_test.h"
#include "tests/support/random_text.h"

namespace draftd::blend {
namespace {

struct MarkedText {
  test::Tokens plain;  // With a separator for each token that cannot be counted.
  test::Tokens marked;
};

MarkedText RandomMarkedText(test::RandomText& random, int length, int vocab) {
  MarkedText text = {.plain = random.Next({}, length, vocab)};
  for (Token& token : text.plain) {
    const Token stored = random.OneIn(60) ? kSeparator : random.OneIn(200) ? INT32_MAX : token;
    text.marked.push_back(random.OneIn(10) && stored == token ? AsContext(token) : stored);
    token = stored == token ? token : kSeparator;
  }
  return text;
}

// For each context of that order, each follower's count.
std::map<test::Tokens, std::map<Token, uint32_t>> CountByBruteForce(const MarkedText& text,
                                                                    int order) {
  const auto context = [&](int place, int length) {
    test::Tokens tokens(text.plain.begin() + std::max(place - length, 0),
                        text.plain.begin() + place);
    const bool whole = std::ssize(tokens) == length && std::ranges::count(tokens, kSeparator) == 0;
    return whole ? tokens : test::Tokens{};
  };
  std::map<test::Tokens, std::map<Token, uint32_t>> counts;
  std::set<std::pair<test::Tokens, Token>> seen;
  for (int place = 0; place < std::ssize(text.plain); ++place) {
    const Token token = text.plain[place];
    const test::Tokens own = context(place, ContextLength(order));
    if (token == kSeparator || text.marked[place] != token || own.empty()) continue;
    const test::Tokens longer =
        order + 1 < kCountOrders ? context(place, ContextLength(order + 1)) : test::Tokens{};
    if (longer.empty() || seen.emplace(longer, token).second) ++counts[own][token];
  }
  return counts;
}

uint32_t TotalOf(const std::map<Token, uint32_t>& followers) {
  uint32_t total = 0;
  for (const auto& [token, count] : followers) total += count;
  return total;
}

void CheckRecord(const CountRecord& record, const std::map<Token, uint32_t>& followers) {
  const double total = TotalOf(followers);
  ASSERT_NEAR(record.evidence / 8.0, std::log2(total), 0.22);
  const auto distinct = static_cast<double>(followers.size());
  ASSERT_EQ(record.confidence, std::floor(256 * (total - 0.75 * distinct) / total));
  std::vector<std::pair<Token, uint32_t>> ranked(followers.begin(), followers.end());
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<Token, uint32_t>::second);
  for (size_t i = 0; i < ranked.size(); ++i) {
    const double share = i < kFollowers ? std::floor(4096 * (ranked[i].second - 0.75) / total) : 0;
    ASSERT_EQ(ShareOf(record.followers, ranked[i].first), share);
  }
}

TEST(CountsTest, EveryRepeatedContextHasItsExactFollowers) {
  test::RandomText random(31);
  int checked = 0;
  for (const int vocab : {1, 2, 5, 12, 40, 300}) {
    const MarkedText text = RandomMarkedText(random, 3000, vocab);
    const std::vector<CountSet> sets = CountFollowers(text.marked, 1 << 19).value();
    const CountsView counts = {sets.data(), static_cast<uint32_t>(sets.size())};
    for (int order = 0; order < kCountOrders; ++order) {
      for (const auto& [context, followers] : CountByBruteForce(text, order)) {
        const CountRecord record = FindRecord(counts, context.data() + context.size(), order);
        if (TotalOf(followers) < 2) {
          ASSERT_EQ(record.evidence, 0);
          continue;
        }
        ASSERT_NO_FATAL_FAILURE(CheckRecord(record, followers)) << vocab << " " << order;
        ++checked;
      }
    }
  }
  EXPECT_GT(checked, 2000);
}

TEST(CountsTest, FullSetKeepsTheContextsWithTheMostEvidence) {
  // Token 1 comes 40 times, token 2 comes 20 times and token 3 comes 10 times, amid fresh ones.
  test::Tokens text;
  for (const Token token : {3, 1, 2}) {
    for (int i = 0; i < 80 >> token; ++i) {
      text.insert(text.end(), {static_cast<Token>(10 + text.size()), token});
    }
  }
  const std::vector<CountSet> sets = CountFollowers(text, 1).value();
  for (const Token token : {1, 2, 3}) {
    EXPECT_EQ(FindRecord({sets.data(), 1}, &token + 1, 0).evidence > 0, token < 3);
  }
}

TEST(CountsTest, StopsWhenAsked) {
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(CountFollowers(test::Tokens(9, 1), 1, stop.get_token()).status()));
}

}  // namespace
}  // namespace draftd::blend
