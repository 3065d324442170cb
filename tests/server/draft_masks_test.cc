// Drafts under a grammar's masks, and where their tokens came from.
#include <random>

#include "tests/support/coordinator_test.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Words = std::vector<uint32_t>;

constexpr PolicyId kPolicies[] = {PolicyId::kNgram, PolicyId::kAutomaton, PolicyId::kBlend};

Words Masks(int32_t width, const std::vector<Tokens>& allowed) {
  Words words(width * allowed.size());
  for (size_t depth = 0; depth < allowed.size(); ++depth) {
    for (const Token token : allowed[depth]) words[depth * width + token / 32] |= 1U << token % 32;
  }
  return words;
}

class DraftMasksTest : public CoordinatorTest {
 protected:
  StepOutput DraftWith(const Open& open, const std::vector<Tokens>& allowed, int32_t max_draft = 3,
                       bool draft_past = false) {
    const Words words = Masks(2, allowed);
    StepBuilder builder;
    builder.Open(open).Draft(open.id, {.max_draft = max_draft, .mask_words = 2, .masks = words});
    StepInput step = builder.Build(kClient);
    step.wait = step.drafts.explain = true;
    step.drafts.draft_past_masks = draft_past;
    StepOutput output = Send(step);
    EXPECT_THAT(output.errors, IsEmpty());
    return output;
  }
};
ON_EVERY_BACKEND(DraftMasksTest);

TEST_P(DraftMasksTest, ADraftEndsBeforeTheFirstTokenThatItsMaskForbids) {
  for (const PolicyId policy : kPolicies) {
    const StepOutput output = DraftWith(Reopen(1, kLoop, policy), {{13}, {20}, {15}, {16}});
    EXPECT_THAT(output.tokens, ElementsAre(13));
    EXPECT_EQ(output.logits_rows, 2);
    EXPECT_THAT(output.dead_ends, IsEmpty());
  }
}

TEST_P(DraftMasksTest, TheEngineIsLeftAMaskForItsOwnToken) {
  for (const PolicyId policy : kPolicies) {
    const Open open = Reopen(1, kLoop, policy);
    EXPECT_THAT(DraftWith(open, {{13}, {14}}).tokens, ElementsAre(13));
    EXPECT_THAT(DraftWith(open, {{13}}).tokens, IsEmpty());
    EXPECT_THAT(DraftWith(open, {{13}}, 3, /*draft_past=*/true).tokens, ElementsAre(13, 14, 15));
  }
}

TEST_P(DraftMasksTest, NothingIsDraftedPastAFinishedGrammarAndTheRowIsFlagged) {
  for (const PolicyId policy : kPolicies) {
    Open open = Reopen(1, kLoop, policy);
    open.vocab_size = 40;
    for (const Tokens& nothing : {Tokens{}, Tokens{50}}) {
      const StepOutput output = DraftWith(open, {{13}, nothing}, 3, /*draft_past=*/true);
      EXPECT_THAT(output.tokens, ElementsAre(13));
      EXPECT_THAT(output.dead_ends, ElementsAre(0));
    }
    EXPECT_THAT(DraftWith(open, {{}}).dead_ends, ElementsAre(0));
    EXPECT_THAT(DraftWith(open, {{20}, {}}).dead_ends, IsEmpty());
  }
}

TEST_P(DraftMasksTest, ANarrowMaskFailsItsOwnRowAndAWideOneIsFine) {
  StepBuilder step;
  const std::vector<Tokens> allowed = {{13}, {14}, {15}, {16}};
  for (const int32_t width : {1, 2, 3}) {
    Open open = Reopen(width, kLoop, PolicyId::kNgram);
    open.vocab_size = 64;
    step.Open(open).Draft(width,
                          {.max_draft = 3, .mask_words = width, .masks = Masks(width, allowed)});
  }
  const StepOutput output = Send(step);
  ASSERT_EQ(output.errors.size(), 1);
  EXPECT_THAT(output.errors[0].status,
              StatusIs(StatusCode::kInvalidArgument, "1 words do not cover a vocabulary of 64"));
  EXPECT_THAT(output.counts, ElementsAre(0, 3, 3));
  EXPECT_EQ(DraftAt(output, 1), DraftAt(output, 2));
  EXPECT_EQ(Apply(StepBuilder().Draft(1, {3}).Draft(2, {0}).Draft(3, {1})).logits_rows, 4 + 1 + 2);
}

TEST_P(DraftMasksTest, MaskColumnsThatDoNotAddUpRefuseTheStep) {
  const StepBuilder builder =
      StepBuilder().Draft(1, {.max_draft = 3, .mask_words = 2, .masks = Words(5)});
  StepOutput output;
  EXPECT_THAT(coordinator().Step(builder.Build(kClient), output),
              StatusIs(StatusCode::kInvalidArgument, "5 words"));
}

TEST_P(DraftMasksTest, BlendFallsBackOnTheLikeliestTokenThatIsAllowed) {
  const Tokens text = {9, 1, 2,  5, 30, 1, 2,  4, 31, 1, 2,  4, 32, 1,
                       2, 3, 33, 1, 2,  3, 34, 1, 2,  3, 35, 1, 2};
  const Open open = Reopen(1, text, PolicyId::kBlend);
  EXPECT_THAT(DraftWith(open, {{3, 4, 5}, {0}}).tokens, ElementsAre(3));
  EXPECT_THAT(DraftWith(open, {{4, 5}, {0}}).tokens, ElementsAre(4));
  EXPECT_THAT(DraftWith(open, {{5}, {30}, {0}}).tokens, ElementsAre(5, 30));
}

TEST_P(DraftMasksTest, RandomDraftsObeyRandomMasksAndComeFromWhereTheySay) {
  std::mt19937 random(4);
  size_t drafted = 0;
  for (int round = 0; round < 600; ++round) {
    SCOPED_TRACE(round);
    Tokens text(20 + random() % 200);
    for (Token& token : text) token = 29 + static_cast<Token>(random() % 5);
    Open open = Reopen(1, text, kPolicies[round % 3]);
    open.options.tree = round % 6 == 2;
    open.hint = std::span(text).last(round % 7);
    std::vector<Tokens> allowed(1 + random() % 7);
    for (Tokens& tokens : allowed) {
      std::ranges::sample(Tokens{29, 30, 31, 32, 33}, std::back_inserter(tokens), 4, random);
    }
    const Tokens free = DraftAt(Apply(StepBuilder().Open(open).Draft(1, {8})), 0);
    const StepOutput output = DraftWith(open, allowed, 8);
    const auto allows = [&](size_t depth, Token token) {
      return depth + 1 < allowed.size() && std::ranges::count(allowed[depth], token) > 0;
    };
    std::vector<size_t> depths;
    for (size_t i = 0; i < output.tokens.size(); ++i, ++drafted) {
      const int parent = open.options.tree ? output.parents[i] : static_cast<int>(i) - 1;
      ASSERT_TRUE(
          allows(depths.emplace_back(parent < 0 ? 0 : depths[parent] + 1), output.tokens[i]));
      const auto source = output.origin_sources[i] == Source::kHint ? open.hint : open.tokens;
      ASSERT_EQ(source[output.origin_positions[i]], output.tokens[i]);
    }
    if (open.options.policy == PolicyId::kBlend) continue;
    Tokens cut;
    while (cut.size() < free.size() && allows(cut.size(), free[cut.size()])) {
      cut.push_back(free[cut.size()]);
    }
    ASSERT_EQ(output.tokens, cut);
  }
  EXPECT_GT(drafted, 600);
}

}  // namespace
}  // namespace draftd::test
