// The rounds of a draft, with made-up answers to its queries.
#include "kernels/blend/tree.h"

#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <queue>
#include <random>

#include "tests/support/random_text.h"

namespace draftd::blend {
namespace {

using test::Tokens;

// Fills a query's candidates and logits, given the drafted tokens before it.
using Oracle = std::function<void(const Tokens& path, Query& query)>;

struct Grown {
  Tokens PathTo(int node) const {
    Tokens path;
    for (; node >= 0; node = nodes[node].parent) path.insert(path.begin(), tokens[node]);
    return path;
  }

  Tokens tokens;
  std::vector<Node> nodes;
  int rounds = 0;
};

Grown Grow(Tokens text, int size, bool branches, const Oracle& oracle) {
  const auto length = static_cast<int32_t>(text.size());
  std::vector<Cursor> trail(2 + size);
  Grown grown = {Tokens(size), std::vector<Node>(size)};
  const Row row = {.text = text.data(),
                   .stored = length,
                   .length = length,
                   .max_draft = size,
                   .blend = {.trail = trail.data(), .max_token = INT32_MAX, .tree = branches}};
  const BatchView batch = {.drafts = grown.tokens.data(), .nodes = grown.nodes.data()};
  const Sources sources = {.texts = {{.tokens = text.data(), .end = Position(length)}}};
  const auto state = std::make_unique<TreeState>();
  const Tree<SingleLane> tree(batch, row, sources, *state);
  for (tree.Begin(); tree.slots() > 0; tree.Plan(), ++grown.rounds) {
    std::vector<Query> queries(tree.slots());
    for (int slot = 0; slot < tree.slots(); ++slot) {
      tree.WriteContext(slot, queries[slot].context);
      tree.Ask(slot, queries[slot]);
    }
    for (int slot = 0; slot < tree.slots(); ++slot) {
      Query& query = queries[slot];
      oracle({query.context.end() - (query.context_length - length), query.context.end()}, query);
      for (int rank = 0; rank < kRanked; ++rank) tree.NoteToken(slot, query, rank);
      tree.Weigh(slot, query);
      for (int rank = 0; rank < kRanked; ++rank) tree.MakeOffer(slot, rank, tree.PathOdds(slot));
    }
    for (int place = 0; place < tree.unsorted(); ++place) tree.Sort(place);
  }
  Outcome outcome;
  tree.Finish(outcome);
  grown.tokens.resize(outcome.draft_length);
  return grown;
}

// Token i is candidate i, and its logit depends on the whole path.
Oracle RandomOracle(uint32_t seed) {
  return [seed](const Tokens& path, Query& query) {
    std::mt19937 random(
        std::accumulate(path.begin(), path.end(), seed,
                        [](uint32_t hash, Token token) { return hash * 9 + token + 1; }));
    query.token_count = kCandidates;
    for (int i = 0; i < kOptions; ++i) {
      query.ranked[i] = Ballot::Cast(i, 1, kFirstForecast);
      query.logits[i] = static_cast<int32_t>(random() % (6 << kLogitBits)) - (i << kLogitBits);
    }
  };
}

uint32_t ProbabilityOf(const Tokens& path, const Oracle& oracle) {
  uint32_t probability = kCertain;
  for (auto token = path.begin(); token != path.end(); ++token) {
    Query query;
    oracle({path.begin(), token}, query);
    const Softmax softmax(query.logits, kCandidates);
    probability = probability * softmax.Probability(query.logits[*token]) / kCertain;
  }
  return probability;
}

// Of the best tree, which takes a query for each node, one after another.
double MostExpectedTokens(int size, const Oracle& oracle) {
  std::priority_queue<std::pair<uint32_t, Tokens>> offers;
  double sum = 0;
  for (Tokens path; size-- > 0; offers.pop()) {
    for (Token token = 0; token < kCandidates; ++token) {
      Tokens longer = path;
      longer.push_back(token);
      offers.emplace(ProbabilityOf(longer, oracle), longer);
    }
    sum += offers.top().first;
    path = offers.top().second;
  }
  return sum / kCertain;
}

TEST(TreeTest, FewRoundsGiveTrueProbabilitiesAndNearlyTheBestTree) {
  for (const int size : {1, 4, 16, 32, 63}) {
    double expected = 0;
    double most = 0;
    for (uint32_t seed = 0; seed < 30; ++seed) {
      const Oracle oracle = RandomOracle(seed << 20);
      const Grown grown = Grow({9, 9, 9}, size, /*branches=*/true, oracle);
      ASSERT_EQ(grown.tokens.size(), size);
      ASSERT_LE(grown.rounds, 6 + size / 8);
      for (int i = 0; i < size; ++i) {
        const Node node = grown.nodes[i];
        ASSERT_LT(node.parent, i);
        ASSERT_LE(node.probability, grown.nodes[std::max(i - 1, 0)].probability);
        ASSERT_EQ(node.probability, ProbabilityOf(grown.PathTo(i), oracle));
        expected += node.probability / double{kCertain};
      }
      most += MostExpectedTokens(size, oracle);
    }
    EXPECT_LE(expected, most) << size;
    EXPECT_GE(expected, 0.98 * most) << size;
  }
}

TEST(TreeTest, ACopyTakesARoundForEightTokensAndEndsWhereTheScoresDo) {
  Tokens text(120);
  std::iota(text.begin(), text.end(), 0);
  std::iota(text.begin() + 100, text.end(), 0);
  for (const Token turn : {1000, 25}) {
    // Each token is followed by the next, as in the text, except that `turn` is followed by 70.
    const Oracle oracle = [&](const Tokens& /*path*/, Query& query) {
      const Token last = query.context.end()[-1];
      const Occurrence found = {last == turn ? 70 : last + 1,
                                Position(last == turn ? 70 : last + 1), 0xfffff};
      query.token_count = 1;
      query.ranked[0] = Ballot::Cast(found.token, 1, 0);
      std::ranges::fill(query.tallies, Tally{});
      query.tallies[0].sources[kOwn].Add(found, text.size(), false);
      query.logits[0] = 8 << kLogitBits;
      query.logits[kNoneOfThem] = 0;
    };
    Tokens expected(25);
    std::iota(expected.begin(), expected.end(), 20);
    if (turn == 25) std::iota(expected.begin() + 6, expected.end(), 70);
    for (const bool branches : {false, true}) {
      const Grown grown = Grow(text, 25, branches, oracle);
      EXPECT_EQ(grown.tokens, expected);
      EXPECT_EQ(grown.rounds, turn == 25 ? 5 : 4);
    }
  }
}

}  // namespace
}  // namespace draftd::blend
