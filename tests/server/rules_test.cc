// What a draft holds, by example.
#include <numeric>

#include "tests/support/coordinator_test.h"

namespace draftd::test {
namespace {

class RulesTest : public CoordinatorTest {
 protected:
  StepOutput DraftOnce(Open open, const StepBuilder::DraftSettings& row) {
    open.replace = true;
    return Apply(StepBuilder().Open(open).Draft(open.id, row));
  }
};

TEST_P(RulesTest, LongestLeftmostExamples) {
  struct Example {
    Tokens history;
    int min_ngram, max_ngram, match_length;
    Tokens draft;
  };
  const std::vector<Example> examples = {
      {{1, 2, 3, 1, 2, 4, 1, 2}, 1, 2, 2, {3, 1, 2}},
      {{1, 2, 3, 1, 2, 4, 1, 2}, 3, 5, 0, {}},
      {{7, 7, 7, 7}, 2, 2, 2, {7, 7}},
      {{2, 3, 9, 1, 2, 3, 7, 1, 2, 3}, 1, 0, 3, {7, 1, 2}},
      {{2, 3, 9, 1, 2, 3, 7, 1, 2, 3}, 1, 2, 2, {9, 1, 2}},
      {{5, 5, 5, 5}, 1, 0, 3, {5}},
      {{5}, 1, 0, 0, {}},
      {{}, 1, 0, 0, {}},
      {{INT32_MAX, 0, INT32_MAX}, 1, 0, 1, {0, INT32_MAX}},
  };
  ForExactPolicies([&](PolicyId policy) {
    for (const Example& example : examples) {
      const StepOutput output = DraftOnce({.tokens = example.history,
                                           .options = {.policy = policy,
                                                       .min_ngram = example.min_ngram,
                                                       .max_ngram = example.max_ngram}},
                                          {3});
      EXPECT_EQ(output.tokens, example.draft);
      EXPECT_EQ(output.match_lengths[0], example.match_length);
    }
  });
}

TEST_P(RulesTest, SplitPromptExamples) {
  const auto draft = [&](const Tokens& tokens, int output_length, int max_ngram, int max_draft) {
    return DraftOnce({.tokens = tokens,
                      .output_length = output_length,
                      .options = {.policy = PolicyId::kNgram,
                                  .max_ngram = max_ngram,
                                  .split_prompt = true}},
                     {max_draft})
        .tokens;
  };
  EXPECT_EQ(draft({1, 2, 3, 4, 5, 2, 3, 9, 7, 2, 3}, 3, 3, 3), (Tokens{4, 5, 2}));
  EXPECT_EQ(draft({3, 8, 2, 3, 9, 2, 3}, 2, 3, 3), (Tokens{9}));
  EXPECT_EQ(draft({9, 5, 6, 5, 6, 7, 8, 5, 6}, 6, 2, 4), (Tokens{7, 8, 5, 6}));
  EXPECT_EQ(draft({1, 2, 1}, 0, 2, 4), (Tokens{}));
}

TEST_P(RulesTest, OnlyTheAutomatonSeesPastTheScansLongestMatch) {
  Tokens shared(100);
  std::iota(shared.begin(), shared.end(), 100);
  Tokens history;
  for (const Tokens& part : {{1}, shared, {2, 3}, shared, {4, 3}, shared}) {
    history.insert(history.end(), part.begin(), part.end());
  }
  const StepOutput scanned = DraftOnce(Reopen(1, history, PolicyId::kNgram), {1});
  EXPECT_EQ(scanned.tokens, Tokens{2});
  EXPECT_EQ(scanned.match_lengths[0], kMaxMatchLength);
  const StepOutput exact = DraftOnce(Reopen(1, history, PolicyId::kAutomaton), {1});
  EXPECT_EQ(exact.tokens, Tokens{4});
  EXPECT_EQ(exact.match_lengths[0], 101);
}

TEST_P(RulesTest, DraftLeavesOneOfTheTokensLeftToTheEngine) {
  ForExactPolicies([&](PolicyId policy) {
    Apply(StepBuilder().Open(Reopen(1, kLoop, policy)));
    EXPECT_EQ(Draft(1, {3, 2}), Tokens{13});
    EXPECT_EQ(Draft(1, {3, 1}), Tokens{});
    EXPECT_EQ(Draft(1, {3, 0}), Tokens{});
  });
}

TEST_P(RulesTest, DraftEndsBeforeAStopToken) {
  ForExactPolicies([&](PolicyId policy) {
    const auto draft = [&](const Tokens& stop_tokens) {
      Open open = Reopen(1, kLoop, policy);
      open.stop_tokens = stop_tokens;
      return DraftOnce(open, {3}).tokens;
    };
    EXPECT_EQ(draft({14}), Tokens{13});
    EXPECT_EQ(draft({13}), Tokens{});
    EXPECT_EQ(draft({}), (Tokens{13, 14, 15}));
  });
}

TEST_P(RulesTest, DraftIsCutAtABannedTokenAndDoesNotSkipIt) {
  const Tokens history = {21, 22, 23, 900, 900, 24, 21, 22};
  const Tokens banned = {900};
  ForExactPolicies([&](PolicyId policy) {
    Open open = Reopen(1, history, policy);
    open.banned_tokens = banned;
    EXPECT_EQ(DraftOnce(open, {4}).tokens, Tokens{23});
  });
}

TEST_P(RulesTest, DraftIsTheSameWhereverThePromptEnds) {
  const Tokens history = {31, 32, 33, 34, 35, 31, 32};
  ForExactPolicies([&](PolicyId policy) {
    for (auto split = history.begin(); split <= history.end(); ++split) {
      Apply(StepBuilder().Open(Reopen(1, {history.begin(), split}, policy)));
      Append(1, {split, history.end()});
      EXPECT_EQ(Draft(1, {2}), (Tokens{33, 34}));
    }
  });
}

TEST_P(RulesTest, HintIsCopiedFromButIsNotHistory) {
  const Tokens hint = {40, 41, 42, 43};
  const Tokens prompt = {1, 40, 41};
  ForExactPolicies([&](PolicyId policy) {
    Open open = Reopen(1, prompt, policy);
    open.hint = hint;
    const StepOutput output = DraftOnce(open, {5});
    EXPECT_EQ(output.tokens, (Tokens{42, 43}));
    EXPECT_EQ(output.sources[0], Source::kHint);
    EXPECT_EQ(coordinator().ReadHistory(kClient, 1).value(), prompt);
  });
}

TEST_P(RulesTest, ProvisionalTokensExtendOneDraftAndAreNotStored) {
  ForExactPolicies([&](PolicyId policy) {
    Apply(StepBuilder().Open(Reopen(1, kLoop, policy)));
    EXPECT_EQ(Draft(1, {.max_draft = 4, .provisional = Tokens{13, 14}}), (Tokens{15, 16}));
    EXPECT_EQ(Draft(1, {.max_draft = 1, .provisional = Tokens{13, 14}}), Tokens{});
    EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
    EXPECT_EQ(Info(1).length, 8);
  });
}

TEST_P(RulesTest, TiesGoLeftInAnyBatchAndAnyRow) {
  const Tokens history = {1, 2, 7, 1, 2, 8, 1, 2};
  StepBuilder opens;
  for (RequestId id = 0; id < 40; ++id) {
    opens.Open(Reopen(id, history, id % 2 == 0 ? PolicyId::kNgram : PolicyId::kAutomaton));
  }
  Apply(opens);
  for (RequestId run = 0; run < 1000; ++run) {
    const size_t rows = 1 + run % 37;
    StepBuilder step;
    for (size_t row = 0; row < rows; ++row) step.Draft((run + row) % 40, {1});
    ASSERT_EQ(Apply(step).tokens, Tokens(rows, 7));
  }
}

ON_EVERY_BACKEND(RulesTest);

}  // namespace
}  // namespace draftd::test
