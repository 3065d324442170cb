// What forecasts do for their own request, and that they do nothing else.
#include <cmath>

#include "tests/support/coordinator_test.h"
#include "tests/support/random_pass.h"

namespace draftd::test {
namespace {

using ::testing::Each;
using ::testing::Lt;

const Tokens kPrompt = {1, 2, 3, 4, 5, 6};
// The model rejected the draft 90 20 21 22 in favour of 20, and said what would follow each token.
const OwnedPass kRejected = OwnedPass::Sure(6, {90, 20, 21, 22}, {20, 20, 21, 22, 23});

class ForecastsTest : public CoordinatorTest {
 protected:
  static Open Sharing(RequestId id) {
    return {.id = id,
            .tokens = kPrompt,
            .vocab_size = 100,
            .replace = true,
            .corpus = {"shared"},
            .publish = Publish::kRunning};
  }

  static StepBuilder FirstStep(RequestId id, const ForwardPass& pass) {
    return StepBuilder()
        .Open(Sharing(id))
        .Append(id, 6, Tokens{20})
        .Forecast(id, pass)
        .Draft(id, {3});
  }

  // A tree of all that the request could be offered after 20.
  Tokens Offered(RequestId id) { return Draft(id, {kMaxDraftTokens}); }
};

TEST_P(ForecastsTest, RejectedNodesGiveTokensThatNoTextHas) {
  const StepBuilder builder = FirstStep(1, kRejected);
  StepInput step = builder.Build(kClient);
  step.wait = step.drafts.explain = true;
  StepOutput output = Send(step);
  EXPECT_EQ(output.tokens, (Tokens{21, 22, 23}));
  EXPECT_EQ(output.sources, std::vector{Source::kForecast});
  EXPECT_THAT(output.origin_sources, Each(Source::kForecast));
  EXPECT_THAT(output.origin_positions, Each(0));
  EXPECT_EQ(output.forecasts.kept, 5);
  EXPECT_EQ(output.forecasts.drafted_tokens, 3);

  output = Apply(StepBuilder().Append(1, 7, Tokens{21, 22, 7}));
  EXPECT_EQ(output.forecasts.accepted_tokens, 2);
}

TEST_P(ForecastsTest, TextIsCopiedAfterAForecastToken) {
  const Tokens prompt = {50, 51, 52, 53, 54, 55, 1, 2};
  const OwnedPass pass = OwnedPass::Sure(8, {90, 20}, {20, 20, 50});
  const StepOutput output = Apply(StepBuilder()
                                      .Open({.id = 1, .tokens = prompt})
                                      .Append(1, 8, Tokens{20})
                                      .Forecast(1, pass)
                                      .Draft(1, {4}));
  EXPECT_EQ(output.tokens, (Tokens{50, 51, 52, 53}));
}

TEST_P(ForecastsTest, TheyWaitForALongPromptToBeIndexed) {
  Tokens prompt(40'000, 1);
  OwnedPass pass = kRejected;
  pass.length = 40'000;
  const StepBuilder step = StepBuilder()
                               .Open({.id = 1, .tokens = prompt})
                               .Append(1, 40'000, Tokens{20})
                               .Forecast(1, pass);
  Send(step.Build(kClient));
  EXPECT_EQ(Draft(1), (Tokens{21, 22, 23}));
}

TEST_P(ForecastsTest, NoneReachesAForkACorpusOrTheNextOwnerOfTheirMemory) {
  const auto without = [](RequestId id) {
    Open open = Sharing(id);
    open.options.tree = true;
    // Its own forecast makes it look into a table.
    const OwnedPass own = OwnedPass::Sure(6, {}, {20});
    return StepBuilder().Open(open).Append(id, 6, Tokens{20}).Forecast(id, own);
  };
  ASSERT_EQ(Apply(FirstStep(1, kRejected)).tokens, (Tokens{21, 22, 23}));
  Apply(StepBuilder().Fork(2, 1));
  EXPECT_THAT(Offered(2), Each(Lt(21)));
  Apply(without(3));
  EXPECT_THAT(Offered(3), Each(Lt(21)));
  Apply(without(1));
  EXPECT_THAT(Offered(1), Each(Lt(21)));
  for (RequestId id = 4; id < 12; ++id) {
    Apply(FirstStep(id, kRejected).Close(id));
    Apply(without(id));
    EXPECT_THAT(Offered(id), Each(Lt(21)));
  }
}

TEST_P(ForecastsTest, ABadRowCostsOnlyItsOwnForecasts) {
  const auto changed = [](auto change) {
    OwnedPass pass = kRejected;
    change(pass);
    return pass;
  };
  const std::vector<std::pair<OwnedPass, std::string>> cases = {
      {changed([](auto& pass) { pass.length = 0; }), "forecasts.lengths is 0"},
      {changed([](auto& pass) { pass.length = 8; }), "forecasts.lengths is 8"},
      {changed([](auto& pass) { pass.tokens[1] = 100; }), "forecasts.tokens[1]"},
      {changed([](auto& pass) { pass.top_tokens[2] = -1; }), "forecasts.top_tokens[2]"},
      {changed([](auto& pass) { pass.parents[1] = 1; }), "token 1 does not come after"},
      {changed([](auto& pass) { pass.parents[0] = -2; }), "token 0 does not come after"},
      {changed([](auto& pass) { pass.top_logits[4] = NAN; }), "NaN"},
      {changed([](auto& pass) { pass.top_logits[0] = INFINITY; }), "+inf"},
      {{.length = 6, .width = 0}, "forecasts.widths is 0"},
      {{6, {}, {}, 9, Tokens(9), std::vector<float>(9)}, "forecasts.widths is 9"},
      {OwnedPass::Sure(6, Tokens(129), Tokens(130)), "the limit is 128"},
  };
  for (const auto& [pass, cause] : cases) {
    StepBuilder step = FirstStep(1, pass);
    step.Open(Sharing(2)).Append(2, 6, Tokens{20}).Forecast(2, kRejected).Draft(2, {3});
    const StepOutput output = Send(step);
    ASSERT_EQ(output.errors.size(), 1) << cause;
    EXPECT_EQ(output.errors[0].section, Section::kForecasts);
    EXPECT_THAT(output.errors[0].status.ToString(), ::testing::HasSubstr(cause));
    EXPECT_EQ(Info(1).length, 7);
    EXPECT_THAT(DraftAt(output, 0), Each(Lt(21)));
    EXPECT_EQ(DraftAt(output, 1), (Tokens{21, 22, 23}));
  }
  EXPECT_THAT(Refusal(StepBuilder().Forecast(9, kRejected)),
              StatusIs(absl::StatusCode::kNotFound, "request 9"));
}

TEST_P(ForecastsTest, ColumnsThatDoNotFitLeaveTheRestOfTheStep) {
  OwnedPass pass = kRejected;
  pass.top_logits.pop_back();
  const StepOutput output = Send(StepBuilder()
                                     .Open({.id = 1, .tokens = kLoop})
                                     .Append(1, 8, Tokens{13})
                                     .Forecast(1, pass)
                                     .Draft(1, {2}));
  ASSERT_EQ(output.errors.size(), 1);
  EXPECT_THAT(output.errors[0].status, StatusIs(absl::StatusCode::kInvalidArgument, "do not fit"));
  EXPECT_EQ(output.tokens, (Tokens{14, 15}));
}

TEST_P(ForecastsTest, TheirTableIsChargedAndARequestWithNoRoomForItStillDrafts) {
  constexpr size_t kTableBytes = 256 << 10;
  // Two would fit, but only in the part that is kept for live requests.
  options_.limits.memory_bytes = kTableBytes * 9 / 4;
  const auto first_step = [](RequestId id) {
    return StepBuilder()
        .Open({.id = id, .tokens = kLoop})
        .Append(id, 8, Tokens{13})
        .Forecast(id, OwnedPass::Sure(8, {}, {13}))
        .Draft(id, {2});
  };
  Apply(first_step(1));
  EXPECT_GT(Info(1).backend_bytes, kTableBytes);
  EXPECT_GT(coordinator().GetUsage().used_bytes, kTableBytes);
  const StepOutput output = Send(first_step(2));
  ASSERT_EQ(output.errors.size(), 1);
  EXPECT_EQ(output.errors[0].status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(output.tokens, (Tokens{14, 15}));
  Apply(StepBuilder().Close(1).Close(2));
  EXPECT_EQ(coordinator().GetUsage().used_bytes, 0);
}

TEST_P(ForecastsTest, NoiseChangesNoDraftAndTakesNoTable) {
  RandomText random(31);
  const Tokens text = random.Next({}, 300, 30);
  for (const RequestId id : {1, 2}) {
    Apply(StepBuilder().Open({.id = id, .tokens = kLoop, .options = {.tree = true}}));
  }
  for (int32_t i = 0; i < std::ssize(text); ++i) {
    StepBuilder step;
    for (const RequestId id : {1, 2}) step.Append(id, 8 + i, {&text[i], 1}).Draft(id, {16});
    const StepOutput output =
        Apply(step.Forecast(2, OwnedPass::Random(random, 8 + i, {}, 50, 999)));
    ASSERT_EQ(DraftAt(output, 0), DraftAt(output, 1));
    ASSERT_EQ(output.forecasts.kept, 0);
    ASSERT_GT(output.forecasts.ignored, 0);
  }
  EXPECT_EQ(Info(1).backend_bytes, Info(2).backend_bytes);
}

TEST_P(ForecastsTest, ExactPoliciesAndOlderWeightsTakeNoNotice) {
  ForExactPolicies([&](PolicyId policy) {
    const StepOutput output = Apply(StepBuilder()
                                        .Open(Reopen(1, kPrompt, policy))
                                        .Append(1, 6, Tokens{20})
                                        .Forecast(1, kRejected));
    EXPECT_EQ(output.forecasts.ignored, 5);
  });
  Stop();
  options_.limits.takes_forecasts = false;
  EXPECT_THAT(Apply(FirstStep(1, kRejected)).tokens, Each(Lt(21)));
}

ON_EVERY_BACKEND(ForecastsTest);

}  // namespace
}  // namespace draftd::test
