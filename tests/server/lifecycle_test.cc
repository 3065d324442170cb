// How requests and clients live from step to step.
#include <numeric>
#include <thread>

#include "server/policy/policies.h"
#include "tests/support/coordinator_test.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using std::chrono::seconds;

using LifecycleTest = CoordinatorTest;

TEST_P(LifecycleTest, TruncatedTokensLeaveNoTraceInTheIndex) {
  ForExactPolicies([&](PolicyId policy) {
    Apply(StepBuilder().Open(Reopen(1, {51, 52, 53, 54, 55, 56, 57, 58}, policy)));
    Apply(StepBuilder().Truncate(1, 3).Append(1, 3, Tokens{59, 55, 56}));
    EXPECT_EQ(Draft(1), Tokens{});
    Append(1, {51, 52});
    EXPECT_EQ(Draft(1), (Tokens{53, 59, 55}));
  });
}

TEST_P(LifecycleTest, RequestSurvivesStepsThatLeaveItOut) {
  Apply(StepBuilder()
            .Open(Reopen(1, {1, 2}, PolicyId::kAutomaton))
            .Open(Reopen(2, {}, PolicyId::kAutomaton)));
  Append(1, kLoop);
  for (Token i = 0; i < 1000; ++i) Apply(StepBuilder().Append(2, i, Tokens{i}).Draft(2, {3}));
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(LifecycleTest, IndexIsKeptUpWhileNothingIsDrafted) {
  Tokens history(200);
  std::iota(history.begin(), history.end(), 1000);
  history.insert(history.end(), kLoop.begin(), kLoop.end());
  Apply(StepBuilder()
            .Open(Reopen(1, {}, PolicyId::kAutomaton))
            .Open(Reopen(2, {}, PolicyId::kAutomaton)));
  for (int32_t i = 0; i < std::ssize(history); ++i) {
    const Tokens token = {history[i]};
    EXPECT_EQ(
        Send(StepBuilder().Append(1, i, token).Append(2, i, token).Draft(1, {0}).Build(kClient))
            .tokens,
        Tokens{});
  }
  EXPECT_EQ(Send(StepBuilder().Draft(1, {3}).Draft(2, {3}).Build(kClient)).tokens,
            (Tokens{13, 14, 15, 13, 14, 15}));
}

TEST_P(LifecycleTest, RepeatedAppendIsAppliedOnceAndAGapIsRefused) {
  Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)));
  const StepBuilder step = StepBuilder().Append(1, 8, Tokens{13}).Draft(1, {3});
  EXPECT_EQ(Apply(step).tokens, (Tokens{14, 15, 16}));
  EXPECT_EQ(Apply(step).tokens, (Tokens{14, 15, 16}));
  EXPECT_EQ(Info(1).length, 9);

  for (const int32_t offset : {12, 8, -1}) {
    const StepOutput output = Send(StepBuilder().Append(1, offset, Tokens{99}));
    ASSERT_EQ(output.errors.size(), 1);
    EXPECT_THAT(output.errors[0].status, StatusIs(StatusCode::kOutOfRange, "has 9 tokens"));
    EXPECT_EQ(output.errors[0].length, 9);
  }
  Apply(StepBuilder().Append(1, 8, Tokens{13, 14}));
  EXPECT_EQ(Info(1).length, 10);
}

TEST_P(LifecycleTest, ClientsHaveTheirOwnIds) {
  Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)), "a");
  Apply(StepBuilder().Open(Reopen(1, {11, 12, 99, 11, 12}, PolicyId::kAutomaton)), "b");
  EXPECT_EQ(Draft(1, {1}, "a"), Tokens{13});
  EXPECT_EQ(Draft(1, {1}, "b"), Tokens{99});
  Apply(StepBuilder().Close(1), "b");
  EXPECT_EQ(Draft(1, {1}, "a"), Tokens{13});
}

TEST_P(LifecycleTest, StepThatArrivesAfterALaterOneIsRefused) {
  const StepBuilder open = StepBuilder().Open(Reopen(1, kLoop, PolicyId::kNgram));
  StepInput step = open.Build(kClient);
  step.sequence = 5;
  Send(step);
  const StepBuilder close = StepBuilder().Close(1);
  step = close.Build(kClient);
  step.sequence = 4;
  StepOutput output;
  EXPECT_THAT(coordinator().Step(step, output),
              StatusIs(StatusCode::kAborted, "4 arrived after step 5"));
  EXPECT_EQ(Info(1).length, 8);
}

TEST_P(LifecycleTest, LeaseEndsOnlyAfterSilence) {
  std::chrono::steady_clock::time_point now;
  options_.clock = [&] { return now; };
  options_.limits.lease = seconds(10);
  for (const char* client : {"silent", "reader"}) {
    Apply(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)), client);
  }
  now += seconds(9);
  EXPECT_EQ(coordinator().ExpireLeases(), 0);
  EXPECT_OK(coordinator().ReadHistory("reader", 1).status());
  now += seconds(1);
  EXPECT_EQ(coordinator().ExpireLeases(), 1);
  EXPECT_THAT(coordinator().ReadHistory("silent", 1).status(),
              StatusIs(StatusCode::kNotFound, "no lease"));
  now += seconds(9);
  EXPECT_EQ(coordinator().ExpireLeases(), 1);
  EXPECT_EQ(coordinator().GetTotals().used_bytes, 0);
}

TEST_P(LifecycleTest, LastStepDraftsAndThenFreesEverything) {
  const StepBuilder builder =
      StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)).Draft(1, {3});
  StepInput step = builder.Build(kClient);
  step.last = true;
  EXPECT_EQ(Send(step).tokens, (Tokens{13, 14, 15}));
  EXPECT_THAT(coordinator().GetTotals().clients, ::testing::IsEmpty());
  EXPECT_EQ(coordinator().GetTotals().used_bytes, 0);
}

TEST_P(LifecycleTest, StepWhoseAnswerIsStuckHoldsUpNeitherItsClientNorItsLease) {
  std::chrono::steady_clock::time_point now;
  options_.clock = [&] { return now; };
  StepBuilder first;
  first.Open(Reopen(1, kLoop, PolicyId::kBlend)).Open(Reopen(2, kLoop, PolicyId::kAutomaton));
  first.Draft(1, {3}).Draft(2, {3}).Close(2);
  StepOutput output;
  coordinator().Step(first.Build(kClient), output, [&](const absl::Status& status) {
    EXPECT_OK(status);
    EXPECT_EQ(Apply(StepBuilder().Append(1, 8, Tokens{13}).Draft(1, {3})).tokens,
              (Tokens{14, 15, 16}));
    now += options_.limits.lease;
    EXPECT_EQ(coordinator().ExpireLeases(), 1);
    EXPECT_EQ(coordinator().GetTotals().used_bytes, 0);
  });
  EXPECT_EQ(output.tokens, (Tokens{13, 14, 15, 13, 14, 15}));
}

TEST_P(LifecycleTest, BlankRowsKeepTheirPlacesAndAreNoErrors) {
  StepBuilder builder;
  builder.Open(Reopen(1, kLoop, PolicyId::kNgram));
  for (const RequestId id : {0, 1, 0, 2}) builder.Draft(id, {3});
  StepInput step = builder.Build(kClient);
  step.drafts.blank_id = 0;
  const StepOutput output = Send(step);
  EXPECT_EQ(output.counts, (std::vector{0, 3, 0, 0}));
  EXPECT_THAT(output.errors, ::testing::ElementsAre(::testing::Field(&ItemError::id, 2)));
}

TEST_P(LifecycleTest, LongOpenIsAcknowledgedBeforeItIsIndexed) {
  Tokens history(50000);
  std::iota(history.begin(), history.end(), 1000);
  history.insert(history.end(), kLoop.begin(), kLoop.end());
  ForExactPolicies([&](PolicyId policy) {
    StepBuilder step;
    step.Open(Reopen(1, history, policy))
        .Open(Reopen(2, kLoop, policy))
        .Draft(1, {3})
        .Draft(2, {3});
    const StepOutput output = Send(step.Build(kClient));
    EXPECT_THAT(output.errors, ::testing::IsEmpty());
    EXPECT_EQ(output.sources, (std::vector{Source::kNotReady, Source::kPrompt}));
    EXPECT_EQ(coordinator().ReadHistory(kClient, 1).value(), history);
    Send(StepBuilder().Append(1, 50008, Tokens{13}).Build(kClient));
    EXPECT_EQ(Draft(1), (Tokens{14, 15, 16}));
  });
}

TEST_P(LifecycleTest, TokensThatArriveDuringABuildDoNotRestartIt) {
  Resources resources(NewBackend(), {}, 0, 1);
  MemoryBudget* const budget = resources.budgets.Of("").value();
  History history = History::Create({&HostMemory(), budget}, {}, Tokens(5000, 1), 0).value();
  IndexUpdater updater({&PolicyOf(PolicyId::kAutomaton),
                        {resources.backend.get(), {&resources.backend->memory(), budget}, 0}},
                       resources.indexer);
  int32_t allowance = 0;
  EXPECT_FALSE(updater.Prepare(history, allowance).value());
  ASSERT_OK(history.Append(Tokens(500, 2)));
  updater.AwaitBuild();
  for (int step = 0; step < 2; ++step) EXPECT_TRUE(updater.Prepare(history, allowance).value());
  EXPECT_EQ(updater.indexed().synced(), 5000);
}

TEST_P(LifecycleTest, RecoversFromAnAppendThatWalksEverySuffixLink) {
  Apply(StepBuilder().Open(Reopen(1, Tokens(131072, 5), PolicyId::kAutomaton)));
  Apply(StepBuilder().Open(Reopen(2, kLoop, PolicyId::kAutomaton)));
  const StepOutput output = Send(
      StepBuilder().Append(1, 131072, Tokens{6, 5, 6}).Draft(1, {3}).Draft(2, {3}).Build(kClient));
  EXPECT_EQ(output.sources[0], Source::kNotReady);
  EXPECT_EQ(output.tokens, (Tokens{13, 14, 15}));
  EXPECT_EQ(Draft(1), (Tokens{5, 6}));
}

TEST_P(LifecycleTest, ForksOfAPromptOpenedInTheSameStepGoTheirOwnWays) {
  Tokens prompt(5000);
  std::iota(prompt.begin(), prompt.end(), 0);
  ForExactPolicies([&](PolicyId policy) {
    StepBuilder step;
    step.Open(Reopen(1, prompt, policy)).Fork(2, 1).Fork(3, 2);
    for (Token id = 1; id <= 3; ++id) {
      step.Append(id, 5000, Tokens{100 * id, 100 * id + 1}).Draft(id, {1}).Close(id);
    }
    EXPECT_EQ(Apply(step).tokens, (Tokens{102, 202, 302}));
  });
}

TEST_P(LifecycleTest, ClientsOnManyThreadsGetTheirOwnDrafts) {
  coordinator();
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (Token offset = 0; offset < 8000; offset += 1000) {
    threads.emplace_back([this, offset] {
      const std::string client = std::to_string(offset);
      Tokens cycle(300);
      std::iota(cycle.begin(), cycle.end(), offset);
      for (const PolicyId policy : {PolicyId::kAutomaton, PolicyId::kNgram}) {
        Apply(StepBuilder().Open(
                  {.id = 1, .tokens = cycle, .options = {.policy = policy}, .replace = true}),
              client);
        for (int32_t i = 0; i < 250; ++i) {
          const StepOutput output =
              Apply(StepBuilder().Append(1, 300 + i, Tokens{offset + i}).Draft(1, {1}), client);
          ASSERT_EQ(output.tokens, Tokens{offset + i + 1});
          if (i % 50 == 0) coordinator().ExpireLeases();
          EXPECT_FALSE(coordinator().GetTotals().clients.empty());
        }
      }
    });
  }
}

ON_EVERY_BACKEND(LifecycleTest);

}  // namespace
}  // namespace draftd::test
