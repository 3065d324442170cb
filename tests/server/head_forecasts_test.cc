// How a head's forecasts join a draft.
#include <numeric>

#include "tests/support/coordinator_test.h"
#include "tests/support/random_pass.h"

namespace draftd::test {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::Lt;

const Tokens kQuestion = {1, 2, 3, 4, 5, 6};

// It names each next token with a fixed probability. Its logits say nothing of whether it has, and
// after a wrong token all its tokens are random.
OwnedPass MadeUpPass(RandomText& random, const Tokens& text, int32_t length, int tenths_right) {
  constexpr int kPasses = 4;
  OwnedPass pass = {.length = length, .width = 8};
  bool right = true;
  for (int i = 0; i < kPasses; ++i) {
    if (i > 0) {
      pass.tokens.push_back(pass.top_tokens[(i - 1) * pass.width]);
      pass.parents.push_back(i - 2);
    }
    right &= length + i < std::ssize(text) && random.Between(0, 9) < tenths_right;
    for (int rank = 0; rank < pass.width; ++rank) {
      pass.top_tokens.push_back(right && rank == 0 ? text[length + i] : random.Between(0, 49'999));
      pass.top_logits.push_back(static_cast<float>(-2 * rank));
    }
  }
  return pass;
}

// How many tokens from `length` on the draft has.
int32_t Accepted(std::span<const Token> tokens, std::span<const int32_t> parents,
                 const Tokens& text, int32_t length) {
  int32_t accepted = 0;
  for (int32_t node = 0, last = -1; node < std::ssize(tokens); ++node) {
    if (length + accepted == std::ssize(text)) break;
    if (parents[node] != last || tokens[node] != text[length + accepted]) continue;
    last = node;
    ++accepted;
  }
  return accepted;
}

class HeadForecastsTest : public CoordinatorTest {
 protected:
  static StepBuilder FirstStep(RequestId id, const OwnedPass& pass,
                               const Tokens& prompt = kQuestion, bool tree = false) {
    return StepBuilder()
        .Open({.id = id,
               .tokens = prompt,
               .options = {.tree = tree},
               .vocab_size = 100,
               .replace = true,
               .corpus = {"shared"},
               .publish = Publish::kRunning})
        .HeadForecast(id, pass);
  }

  struct Gains {
    double together;
    double head_alone;
  };

  // Tokens per step over some texts, with no head if it has no `tenths_right`.
  Gains Generate(std::optional<int> tenths_right, bool tree, int32_t max_draft) {
    RandomText texts(41);
    RandomText random(42);
    double steps = 0;
    double tokens = 0;
    double of_head = 0;
    for (int request = 0; request < 96; ++request) {
      const Tokens text = texts.Next({}, 400, 2000);
      int32_t length = 100;
      StepBuilder step;
      step.Open({.id = 1,
                 .tokens = std::span(text).first(length),
                 .options = {.tree = tree},
                 .replace = true});
      while (length < std::ssize(text)) {
        const OwnedPass pass = MadeUpPass(random, text, length, tenths_right.value_or(0));
        if (tenths_right) step.HeadForecast(1, pass);
        const StepOutput output = Apply(step.Draft(1, {max_draft}));
        Tokens chain = pass.tokens;
        chain.push_back(pass.top_tokens[chain.size() * pass.width]);
        of_head += 1 + Accepted(chain, std::array{-1, 0, 1, 2}, text, length);
        const int32_t gained = 1 + Accepted(output.tokens, output.parents, text, length);
        step = StepBuilder().Append(
            1, length,
            std::span(text).subspan(length).first(std::min<size_t>(gained, text.size() - length)));
        length += gained;
        tokens += gained;
        ++steps;
      }
    }
    return {tokens / steps, of_head / steps};
  }
};

TEST_P(HeadForecastsTest, ItsChainIsDraftedThoughNoTextHasIt) {
  const StepOutput output = Apply(FirstStep(1, OwnedPass::OfHead(6, {20, 21, 22})).Draft(1, {3}));
  EXPECT_EQ(output.tokens, (Tokens{20, 21, 22}));
  EXPECT_EQ(output.sources, std::vector{Source::kForecast});
  EXPECT_EQ(output.forecasts.kept_of_heads, 3);
  EXPECT_EQ(output.forecasts.drafted_tokens, 3);
  EXPECT_EQ(Apply(StepBuilder().Append(1, 6, Tokens{20})).forecasts.accepted_tokens, 1);
  // An engine may send a step's tokens in parts.
  EXPECT_EQ(Draft(1, {2}), (Tokens{21, 22}));
}

TEST_P(HeadForecastsTest, ACopyCarriesOnPastItsLastToken) {
  const Tokens prompt = {50, 51, 52, 53, 54, 55, 56, 1, 2};
  EXPECT_EQ(Apply(FirstStep(1, OwnedPass::OfHead(9, {20, 50, 51}), prompt).Draft(1, {6})).tokens,
            (Tokens{20, 50, 51, 52, 53, 54}));
}

TEST_P(HeadForecastsTest, ItsRunnersUpBecomeSideBranches) {
  const OwnedPass pass = {6, {20}, {-1}, 2, {20, 30, 21, 31}, {0, -0.5, 0, -0.5}};
  const StepOutput output = Apply(FirstStep(1, pass, kQuestion, /*tree=*/true).Draft(1, {8}));
  for (const Tokens& path : {Tokens{20, 21}, Tokens{20, 31}, Tokens{30}}) {
    EXPECT_EQ(Accepted(output.tokens, output.parents, path, 0), path.size());
  }
}

TEST_P(HeadForecastsTest, AGoodHeadLosesNothingAndARandomOneCostsNothing) {
  for (const auto& [tree, max_draft] : {std::pair(false, 4), {true, 4}, {true, 16}}) {
    SCOPED_TRACE(testing::Message() << tree << ' ' << max_draft);
    const double alone = Generate({}, tree, max_draft).together;
    const Gains good = Generate(9, tree, max_draft);
    EXPECT_GE(good.together, 0.99 * good.head_alone);  // So much is chance.
    EXPECT_GT(good.together, alone);
    EXPECT_GT(Generate(4, tree, max_draft).together, alone);
    EXPECT_GT(Generate(0, tree, max_draft).together, 0.98 * alone);
  }
}

TEST_P(HeadForecastsTest, AHeadIsIgnoredOnlyWhileItIsWrong) {
  Apply(StepBuilder().Open({.id = 1, .tokens = kQuestion}));
  int32_t length = 6;
  const auto kept = [&](Token forecast, Token real) {
    const StepOutput output =
        Apply(StepBuilder().HeadForecast(1, OwnedPass::OfHead(length, {forecast})));
    Apply(StepBuilder().Append(1, length++, Tokens{real}));
    return output.forecasts.kept_of_heads == 1;
  };
  std::vector<bool> seen;
  for (Token token = 100; token < 120; ++token)
    seen.push_back(kept(token < 110 ? 7 : token, token));
  EXPECT_TRUE(seen[1]);
  EXPECT_FALSE(seen[9]);
  EXPECT_TRUE(seen[19]);
}

TEST_P(HeadForecastsTest, NoneReachesAForkOrAnotherRequest) {
  ASSERT_THAT(
      Apply(FirstStep(1, OwnedPass::OfHead(6, {20, 21}), kQuestion, true).Draft(1, {8})).tokens,
      Contains(20));
  Apply(StepBuilder().Fork(2, 1));
  EXPECT_THAT(Draft(2, {kMaxDraftTokens}), Each(Lt(20)));
  for (const RequestId id : {3, 1}) {
    EXPECT_THAT(
        Apply(
            FirstStep(id, OwnedPass::OfHead(6, {7}), kQuestion, true).Draft(id, {kMaxDraftTokens}))
            .tokens,
        Each(Lt(20)));
  }
  const size_t used = coordinator().GetUsage().used_bytes;
  Apply(StepBuilder().HeadForecast(2, OwnedPass::OfHead(6, {7})));
  EXPECT_GT(coordinator().GetUsage().used_bytes, used);
}

TEST_P(HeadForecastsTest, ABadRowCostsOnlyItsOwnForecasts) {
  OwnedPass tree = OwnedPass::OfHead(6, {20, 21, 22});
  tree.parents[1] = -1;
  const std::vector<std::pair<OwnedPass, std::string>> cases = {
      {tree, "token 1 does not follow the one before"},
      {OwnedPass::OfHead(7, {20}), "lengths is 7"},
      {OwnedPass::OfHead(6, {100}), "top_tokens[0]"}};
  for (const auto& [pass, cause] : cases) {
    StepBuilder step = FirstStep(1, pass).Draft(1, {2});
    step.Open({.id = 2, .tokens = kQuestion, .replace = true})
        .HeadForecast(2, OwnedPass::OfHead(6, {20, 21}))
        .Draft(2, {2});
    const StepOutput output = Send(step);
    ASSERT_EQ(output.errors.size(), 1) << cause;
    EXPECT_EQ(output.errors[0].section, Section::kHeadForecasts);
    EXPECT_THAT(output.errors[0].status.ToString(), ::testing::HasSubstr(cause));
    EXPECT_THAT(DraftAt(output, 0), Each(Lt(20)));
    EXPECT_EQ(DraftAt(output, 1), (Tokens{20, 21}));
  }
}

TEST_P(HeadForecastsTest, ALongChainIsCutAndOlderWeightsStillWeighIt) {
  options_.limits.takes_forecasts = false;
  Tokens chain(40);
  std::iota(chain.begin(), chain.end(), 20);
  const StepOutput output = Apply(FirstStep(1, OwnedPass::OfHead(6, chain)).Draft(1, {3}));
  EXPECT_EQ(output.tokens, (Tokens{20, 21, 22}));
  EXPECT_EQ(output.forecasts.kept_of_heads, blend::kMostHeadForecasts);
  EXPECT_EQ(output.forecasts.ignored_of_heads, 8);
}

ON_EVERY_BACKEND(HeadForecastsTest);

}  // namespace
}  // namespace draftd::test
