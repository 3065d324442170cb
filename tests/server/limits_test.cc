// Bad input, and input at and past each limit.

#include "tests/support/coordinator_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using absl::StatusCode;

using LimitsTest = CoordinatorTest;

TEST_P(LimitsTest, RequestOverTheTokenLimitFailsAlone) {
  options_.limits.request_tokens = 16;
  StepBuilder step;
  step.Open(Reopen(1, Tokens(17, 1), PolicyId::kAutomaton))
      .Open(Reopen(2, Tokens(16, 1), PolicyId::kAutomaton))
      .Open(Reopen(3, kLoop, PolicyId::kAutomaton))
      .Draft(3, {3});
  const StepOutput output = Send(step);
  ASSERT_EQ(output.errors.size(), 1);
  EXPECT_EQ(output.errors[0].id, 1);
  EXPECT_THAT(output.errors[0].status, StatusIs(StatusCode::kResourceExhausted, "the limit is 16"));
  EXPECT_EQ(output.tokens, (Tokens{13, 14, 15}));

  EXPECT_THAT(Refusal(StepBuilder().Append(2, 16, Tokens{1})),
              StatusIs(StatusCode::kResourceExhausted, "the limit is 16"));
  EXPECT_EQ(Info(2).length, 16);
}

TEST_P(LimitsTest, AppendWithATokenOutsideTheVocabularyIsRefusedWhole) {
  Open open = Reopen(1, kLoop, PolicyId::kAutomaton);
  open.vocab_size = 100;
  Apply(StepBuilder().Open(open));
  for (const Tokens& tokens : {Tokens{13, -1}, Tokens{100}, Tokens{INT32_MIN}}) {
    EXPECT_THAT(Refusal(StepBuilder().Append(1, 8, tokens)),
                StatusIs(StatusCode::kInvalidArgument, "outside the vocabulary, 0 to 99"));
    EXPECT_THAT(Refusal(StepBuilder().Draft(1, {.max_draft = 3, .provisional = tokens})),
                StatusIs(StatusCode::kInvalidArgument, "provisional_tokens["));
  }
  EXPECT_EQ(Info(1).length, 8);
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(LimitsTest, BadOpenNamesItsCauseAndLeavesTheOldRequest) {
  Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)));
  const Tokens negative = {-1};
  const Tokens many(kMaxForbiddenTokens + 1, 0);
  const std::vector<std::pair<Open, std::string>> cases = {
      {{.options = {.policy = PolicyId::kUnknown}}, "policy"},
      {{.options = {.max_draft = kMaxDraftTokens + 1}}, "max_draft is 129"},
      {{.options = {.min_ngram = 0}}, "min_ngram is 0"},
      {{.options = {.max_ngram = kMaxMatchLength + 1}}, "max_ngram is 65"},
      {{.options = {.min_ngram = 5, .max_ngram = 3}}, "min_ngram 5 is above max_ngram 3"},
      {{.options = {.split_prompt = true}}, "split_prompt"},
      {{.options = {.policy = PolicyId::kNgram, .tree = true}}, "tree"},
      {{.tokens = negative}, "tokens[0]"},
      {{.tokens = kLoop, .output_length = 9}, "output_length is 9"},
      {{.vocab_size = kMaxVocabSize + 1}, "vocab_size"},
      {{.hint = negative}, "hint[0]"},
      {{.stop_tokens = negative}, "stop_tokens[0]"},
      {{.banned_tokens = many}, "the limit is 1024"},
  };
  for (auto [open, cause] : cases) {
    open.id = 1;
    open.replace = true;
    EXPECT_THAT(Refusal(StepBuilder().Open(open)).ToString(), ::testing::HasSubstr(cause));
  }
  EXPECT_THAT(Refusal(StepBuilder().Open({.id = 1})),
              StatusIs(StatusCode::kAlreadyExists, "request 1"));
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(LimitsTest, EachSectionReportsItsOwnBadRows) {
  Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kNgram)));
  StepBuilder step;
  step.Fork(2, 9).Fork(1, 1).Truncate(9, 0).Truncate(1, 9).Append(9, 0, kLoop).Close(9);
  step.Draft(9, {3}).Draft(1, {-1}).Draft(1, {3, -1}).Draft(1, {3}).Draft(1, {3});
  const StepOutput output = Send(step);
  std::vector<std::tuple<Section, int32_t, StatusCode>> errors;
  errors.reserve(output.errors.size());
  for (const ItemError& error : output.errors) {
    errors.emplace_back(error.section, error.row, error.status.code());
  }
  EXPECT_EQ(errors, (decltype(errors){{Section::kForks, 0, StatusCode::kNotFound},
                                      {Section::kForks, 1, StatusCode::kAlreadyExists},
                                      {Section::kTruncates, 0, StatusCode::kNotFound},
                                      {Section::kTruncates, 1, StatusCode::kOutOfRange},
                                      {Section::kAppends, 0, StatusCode::kNotFound},
                                      {Section::kDrafts, 0, StatusCode::kNotFound},
                                      {Section::kDrafts, 1, StatusCode::kInvalidArgument},
                                      {Section::kDrafts, 2, StatusCode::kInvalidArgument},
                                      {Section::kDrafts, 4, StatusCode::kInvalidArgument},
                                      {Section::kCloses, 0, StatusCode::kNotFound}}));
  EXPECT_EQ(output.counts, (std::vector{0, 0, 0, 3, 0}));
}

TEST_P(LimitsTest, MalformedStepChangesNothing) {
  options_.limits.step_rows = 2;
  Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kNgram)));
  const std::vector<RequestId> ids = {1, 1, 1};
  const std::vector<int32_t> values = {2, -1};
  const std::span<const int32_t> two = values;
  const StepBuilder good = StepBuilder().Append(1, 8, Tokens{13}).Draft(1, {3}).Close(1);
  const auto expect_refused = [&](const std::string& cause, auto spoil) {
    StepInput step = good.Build(kClient);
    spoil(step);
    StepOutput output;
    EXPECT_THAT(coordinator().Step(step, output).ToString(), ::testing::HasSubstr(cause));
  };
  expect_refused("client_id is 0", [](StepInput& step) { step.client_id = ""; });
  expect_refused("appends.offsets has 2 values for 1",
                 [&](StepInput& step) { step.appends.offsets = two; });
  expect_refused("appends.counts has 0", [](StepInput& step) { step.appends.counts = {}; });
  expect_refused("sums to 2, but 1", [&](StepInput& step) { step.appends.counts = two.first(1); });
  expect_refused("holds -1", [&](StepInput& step) { step.appends.counts = two.last(1); });
  expect_refused("drafts.max_draft", [&](StepInput& step) { step.drafts.max_draft = two; });
  expect_refused("drafts.tokens_left", [&](StepInput& step) { step.drafts.tokens_left = two; });
  expect_refused("provisional_counts",
                 [&](StepInput& step) { step.drafts.provisional_tokens = two; });
  expect_refused("threshold is -1", [](StepInput& step) { step.drafts.threshold = -1; });
  expect_refused("forks.parent_ids", [&](StepInput& step) { step.forks.parent_ids = ids; });
  expect_refused("truncates.lengths", [&](StepInput& step) { step.truncates.lengths = two; });
  expect_refused("closes has 3 rows, and the limit is 2",
                 [&](StepInput& step) { step.closes = ids; });
  EXPECT_EQ(Info(1).length, 8);
}

TEST_P(LimitsTest, ClientsAndTheirRequestsAreCounted) {
  options_.limits.clients = 1;
  options_.limits.client_requests = 2;
  Apply(StepBuilder().Open({.id = 1}).Fork(2, 1));
  EXPECT_THAT(Refusal(StepBuilder().Open({.id = 3})),
              StatusIs(StatusCode::kResourceExhausted, "2 open"));
  EXPECT_THAT(Refusal(StepBuilder().Fork(3, 1)),
              StatusIs(StatusCode::kResourceExhausted, "2 open"));
  Apply(StepBuilder().Open({.id = 2, .replace = true}));
  StepOutput output;
  EXPECT_THAT(coordinator().Step({.client_id = "another"}, output),
              StatusIs(StatusCode::kResourceExhausted, "limit of 1 clients"));
}

TEST_P(LimitsTest, FullBudgetRefusesOpensWhileLiveRequestsGoOn) {
  options_.limits.memory_bytes = 2 << 20;
  Apply(StepBuilder().Open(Reopen(0, kLoop, PolicyId::kAutomaton)));
  const Tokens prompt = RandomText(7).Next({}, 2000, 500);
  RequestId next = 1;
  while (Send(StepBuilder().Open(Reopen(next, prompt, PolicyId::kAutomaton))).errors.empty()) {
    ++next;
  }
  EXPECT_GT(next, 8);
  EXPECT_THAT(Refusal(StepBuilder().Fork(next, 1)),
              StatusIs(StatusCode::kResourceExhausted, "memory budget"));

  for (int i = 0; i < 100; ++i) Append(0, kLoop);
  EXPECT_EQ(Draft(0), (Tokens{11, 12, 13}));
  EXPECT_THAT(Refusal(StepBuilder().Append(0, 808, Tokens(1 << 20, 1))),
              StatusIs(StatusCode::kResourceExhausted, "memory budget"));
  EXPECT_LE(coordinator().GetTotals().used_bytes, options_.limits.memory_bytes);

  for (RequestId id = 0; id < next; ++id) Apply(StepBuilder().Close(id));
  EXPECT_EQ(coordinator().GetTotals().used_bytes, 0);
}

TEST_P(LimitsTest, IndexThatDoesNotFitIsReportedAndBuiltOnceThereIsRoom) {
  options_.limits.memory_bytes = 4 << 20;
  Apply(StepBuilder().Open(Reopen(1, {}, PolicyId::kAutomaton)));
  Apply(StepBuilder().Open(Reopen(2, Tokens(300000, 1), PolicyId::kNgram)));
  Tokens history(30000, 1);
  history.insert(history.end(), kLoop.begin(), kLoop.end());
  EXPECT_THAT(Refusal(StepBuilder().Append(1, 0, history).Draft(1, {3})),
              StatusIs(StatusCode::kResourceExhausted, "memory budget"));
  Apply(StepBuilder().Close(2));
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(LimitsTest, MillionTokenRequestFits) {
  Tokens history = {100000, 100001, 100002};
  const Tokens middle = RandomText(8).Next({}, 1 << 20, 50000);
  history.insert(history.end(), middle.begin(), middle.end());
  ForExactPolicies([&](PolicyId policy) {
    Apply(StepBuilder().Open(Reopen(1, history, policy)));
    Append(1, {100000, 100001});
    EXPECT_EQ(Draft(1), (Tokens{100002, middle[0], middle[1]}));
  });
}

TEST_P(LimitsTest, StepTakes4096Requests) {
  StepBuilder step;
  Tokens expected;
  for (Token id = 0; id < 4096; ++id) {
    step.Open(Reopen(id, {5000, 5001, id, 5000, 5001},
                     id % 2 == 0 ? PolicyId::kNgram : PolicyId::kAutomaton));
    step.Draft(id, {1});
    expected.push_back(id);
  }
  EXPECT_EQ(Apply(step).tokens, expected);
}

TEST_P(LimitsTest, BadOptionsStopTheCoordinatorFromStarting) {
  options_.limits.request_tokens = kMaxRequestTokens + 1;
  EXPECT_THAT(Coordinator::Create(NewBackend(), options_).status(),
              StatusIs(StatusCode::kInvalidArgument, "max_request_tokens is 4000001"));
}

ON_EVERY_BACKEND(LimitsTest);

}  // namespace
}  // namespace draftd::test
