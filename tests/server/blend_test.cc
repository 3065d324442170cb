// blend's drafts from a request's own history, and how long they are.
#include <numeric>

#include "tests/support/coordinator_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using ::testing::ElementsAre;

class BlendTest : public CoordinatorTest {
 protected:
  StepOutput DraftOnce(Open open, int32_t max_draft) {
    open.replace = true;
    return Apply(StepBuilder().Open(open).Draft(open.id, {max_draft}));
  }
};

TEST_P(BlendTest, CopiesAndRunsOnPastTheEndOfALoop) {
  const StepOutput output = DraftOnce({.tokens = kLoop}, 9);
  EXPECT_EQ(output.tokens, (Tokens{13, 14, 15, 16, 11, 12, 13, 14, 15}));
  EXPECT_THAT(output.parents, ElementsAre(-1, 0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_TRUE(std::ranges::is_sorted(output.probabilities, std::greater()));
  EXPECT_EQ(output.match_lengths[0], 2);
  EXPECT_EQ(output.sources[0], Source::kPrompt);
  EXPECT_EQ(DraftOnce({.tokens = Tokens{1, 2, 3}}, 9).tokens, Tokens{});
  EXPECT_EQ(DraftOnce({.tokens = kLoop, .options = {.min_ngram = 3}}, 9).tokens, Tokens{});
}

TEST_P(BlendTest, PrefersWhatUsuallyFollowsAndATreeHedges) {
  const Tokens history = {1, 2, 8, 30, 1, 2, 7, 31, 1, 2, 7, 32, 1, 2, 7, 33, 1, 2, 7, 34, 1, 2};
  EXPECT_EQ(DraftOnce({.tokens = history}, 1).tokens, Tokens{7});
  EXPECT_EQ(DraftOnce({.tokens = history, .banned_tokens = Tokens{7}}, 1).tokens, Tokens{8});
  const StepOutput tree = DraftOnce({.tokens = history, .options = {.tree = true}}, 24);
  Tokens roots;
  for (size_t i = 0; i < tree.tokens.size(); ++i) {
    if (tree.parents[i] == -1) roots.push_back(tree.tokens[i]);
  }
  EXPECT_EQ(roots, (Tokens{7, 8}));
}

TEST_P(BlendTest, CursorTakesUpACopyAfterTokensThatMatchNothing) {
  Tokens source(100);
  std::iota(source.begin(), source.end(), 100);
  Apply(StepBuilder().Open({.id = 1, .tokens = source}));
  Append(1, {source.begin(), source.begin() + 20});
  EXPECT_EQ(Draft(1), (Tokens{120, 121, 122}));
  Apply(StepBuilder().Append(1, 120, Tokens{120, 121, 998, 999}));
  Apply(StepBuilder().Fork(2, 1));
  EXPECT_THAT(Draft(1, {1}), ElementsAre(::testing::AnyOf(122, 124, 125)));
  EXPECT_EQ(Draft(2), Draft(1));

  Apply(StepBuilder().Truncate(1, 123).Append(1, 123, Tokens{999}));
  EXPECT_EQ(Draft(1), Tokens{});
}

TEST_P(BlendTest, TakesHintsAndProvisionalTokens) {
  const StepOutput hinted =
      DraftOnce({.tokens = Tokens{1, 40, 41}, .hint = Tokens{40, 41, 42, 43}}, 5);
  EXPECT_EQ(hinted.tokens, (Tokens{42, 43}));
  EXPECT_EQ(hinted.sources[0], Source::kHint);
  Apply(StepBuilder().Open({.id = 1, .tokens = kLoop}));
  EXPECT_EQ(Draft(1, {.max_draft = 4, .provisional = Tokens{13, 14}}), (Tokens{15, 16}));
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(BlendTest, DraftsShortenAsTheirCostRises) {
  Apply(StepBuilder().Open({.id = 1, .tokens = kLoop}));
  const StepBuilder builder = StepBuilder().Draft(1, {kMaxDraftTokens});
  std::vector<int32_t> counts;
  for (const float cost : {0.0F, 0.05F, 0.2F, 1.0F, INFINITY}) {
    StepInput step = builder.Build(kClient);
    step.drafts.draft_cost = {&cost, 1};
    const StepOutput output = Send(step);
    EXPECT_THAT(output.probabilities, ::testing::Each(::testing::Ge(cost)));
    counts.push_back(output.counts[0]);
  }
  EXPECT_EQ(counts[0], kMaxDraftTokens);
  EXPECT_GT(counts[1], counts[2]);
  EXPECT_LT(counts[1], counts[0]);
  EXPECT_EQ(counts[3] + counts[4], 0);
  for (const float cost : {-1.0F, NAN}) {
    EXPECT_THAT(Refusal(StepBuilder().Open({.id = 2, .options = {.draft_cost = cost}})),
                StatusIs(absl::StatusCode::kInvalidArgument, "draft_cost"));
  }
}

TEST_P(BlendTest, BudgetKeepsTheLikeliestTokensAndTiesGoToLowerRows) {
  constexpr int kRows = 300;
  RandomText random(15);
  StepBuilder opens;
  StepBuilder drafts;
  for (RequestId id = 0; id < kRows; ++id) {
    opens.Open({.id = id,
                .tokens = id % 3 == 0 ? kLoop : random.Next({}, 40, 6),
                .options = {.policy = id == 3 ? PolicyId::kNgram : PolicyId::kBlend,
                            .tree = id % 3 == 1}});
    drafts.Draft(id, {4});
  }
  Apply(opens);
  const StepOutput whole = Apply(drafts);
  std::vector<std::pair<float, int>> ranked;
  for (int row = 0, token = 0; row < kRows; token += whole.counts[row++]) {
    for (int i = 0; i < whole.counts[row] && row != 3; ++i) {
      ranked.emplace_back(-whole.probabilities[token + i], row);
    }
  }
  std::ranges::sort(ranked);

  for (const int budget : {0, 1, 150, 333, 700, 5000}) {
    std::vector<int32_t> expected(kRows);
    expected[3] = whole.counts[3];
    for (int i = 0; i < budget && i < std::ssize(ranked); ++i) ++expected[ranked[i].second];
    StepInput step = drafts.Build(kClient);
    step.drafts.token_budget = budget;
    EXPECT_EQ(Send(step).counts, expected) << "budget " << budget;
  }
}

TEST_P(BlendTest, OutgrownIndexServesUntilItsSuccessorIsBuilt) {
  Apply(StepBuilder().Open({.id = 1, .tokens = kLoop}));
  for (int32_t length = 8; length < 8000; length += 8) {
    const StepOutput output =
        Send(StepBuilder().Append(1, length, kLoop).Draft(1, {1}).Build(kClient));
    ASSERT_EQ(output.counts[0], 1) << "at " << length;
  }
  Draft(1);
  EXPECT_GT(Info(1).backend_bytes, 8000 * 18);
}

TEST_P(BlendTest, LongHistoryTakesAtMost32BytesAToken) {
  Apply(StepBuilder().Open({.id = 1, .tokens = RandomText(16).Next({}, 1 << 20, 50000)}));
  Draft(1);
  EXPECT_LE(coordinator().GetTotals().used_bytes, 32 << 20);
}

ON_EVERY_BACKEND(BlendTest);

}  // namespace
}  // namespace draftd::test
