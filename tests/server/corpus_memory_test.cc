// What corpora keep and what they lose when memory is short, or an allocation fails.
#include <future>

#include "tests/support/corpus_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using ::testing::IsEmpty;

using CorpusMemoryTest = CorpusFixture;
ON_EVERY_BACKEND(CorpusMemoryTest);

TEST_P(CorpusMemoryTest, PublishingUnderPressureLeavesALoadedCorpusWhole) {
  options_.limits.memory_bytes = 32 << 20;
  ASSERT_OK(Add({"c"}, {Counting(1'000'000, 375'000)}));
  constexpr int kRequests = 150;
  constexpr int32_t kPrompt = 4096;
  RandomText random(1);
  for (RequestId id = 0; id < kRequests; ++id) {
    Apply(StepBuilder().Open({.id = id,
                              .tokens = random.Next({}, kPrompt, 1000),
                              .corpus = {"c"},
                              .publish = Publish::kRunning}));
  }
  for (int32_t length = kPrompt; length < kPrompt + 960; length += 16) {
    StepBuilder step;
    for (RequestId id = 0; id < kRequests; ++id) step.Append(id, length, random.Next({}, 16, 1000));
    Apply(step);
  }
  EXPECT_EQ(DraftFrom("c", Counting(1'000'000, 4), 1), Tokens{1'000'004});
  EXPECT_EQ(losses_.Total(Loss::kMemory), 0);
  EXPECT_GT(losses_.Total(Loss::kRefused), 0);
  // Each 64 tokens come with a line of context.
  EXPECT_EQ(TokensIn("c") + losses_.Total(Loss::kRefused), 375'008 + kRequests * 15 * 96);
}

TEST_P(CorpusMemoryTest, ACorpusThatOnlyRequestsFeedTurnsOverWhenItCannotGrow) {
  options_.limits.memory_bytes = 1 << 20;
  uint64_t size = 0;
  for (Token first = 1000; first < 200'000; first += 500) {
    PublishTo({"c"}, Counting(first, 500));
    ASSERT_EQ(DraftFrom("c", {first, first + 1}, 1), Tokens{first + 2});
    ASSERT_GE(TokensIn("c"), std::exchange(size, TokensIn("c")));
  }
  EXPECT_EQ(DraftFrom("c", {1000, 1001}), Tokens{});
  EXPECT_EQ(size + losses_.Total(Loss::kMemory), 398 * 512);
}

TEST_P(CorpusMemoryTest, ALoadThatDoesNotFitLeavesNothingAndTheNextIsJudgedAfresh) {
  options_.limits.memory_bytes = 1 << 20;
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  const size_t used = coordinator().GetUsage().used_bytes;
  for (const char* name : {"c", "new"}) {
    EXPECT_THAT(Add({name}, {Counting(10, 60'000)}),
                StatusIs(StatusCode::kResourceExhausted, "corpora"));
    for (int allocation = 0; allocation < 3; ++allocation) {
      faults_.Arm(Faults::kAllocation, allocation);
      EXPECT_THAT(Add({name}, {Counting(10, 5000)}),
                  StatusIs(StatusCode::kResourceExhausted, "device"));
    }
  }
  EXPECT_EQ(coordinator().GetUsage().used_bytes, used);
  EXPECT_EQ(store().size(), 1);
  EXPECT_EQ(TokensIn("c"), 32);
  EXPECT_EQ(DraftFrom("c", {1, 2}), Tokens{3});
  ASSERT_OK(Add({"c"}, {Counting(10, 5000)}));
  EXPECT_EQ(DraftFrom("c", {10, 11}, 1), Tokens{12});
}

TEST_P(CorpusMemoryTest, ALoadThatTheBoundCouldNotKeepIsRefused) {
  options_.limits.corpus_bytes = kSmallBytes;
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  EXPECT_THAT(Add({"c"}, std::vector(43, Tokens{7, 8, 9})),
              StatusIs(StatusCode::kResourceExhausted, "--max-corpus-bytes"));
  EXPECT_EQ(TokensIn("c"), 32);
  EXPECT_THAT(losses_.Take(), IsEmpty());
}

TEST_P(CorpusMemoryTest, ALoadTakesAnotherCorpusSpareCapacityAndNeverItsText) {
  options_.limits.memory_bytes = 1 << 20;
  ASSERT_OK(Add({"a"}, {Counting(0, 20'000)}));
  ASSERT_OK(Add({"b"}, {Counting(50'000, 15'000)}));
  EXPECT_EQ(Add({"b"}, {Counting(90'000, 1000)}).code(), StatusCode::kResourceExhausted);
  EXPECT_THAT(losses_.Take(), IsEmpty());
  ASSERT_OK(Add({"a"}, {}));  // Waits for its index.
  EXPECT_EQ(DraftFrom("a", Counting(19'000, 4), 1), Tokens{19'004});
}

TEST_P(CorpusMemoryTest, RequestsAndHintsTakeNoLoadedText) {
  options_.limits.memory_bytes = 4 << 20;
  ASSERT_OK(Add({"c"}, {Counting(1000, 30'000)}));
  PublishTo({"c"}, Counting(100'000, 30'000));
  ASSERT_OK(Add({"c"}, {Counting(200'000, 30'000)}));
  const RequestId requests = FillWithRequests(4000);
  EXPECT_THAT(Refusal(StepBuilder().Open({.tokens = Tokens{1}, .hint = Tokens(50'000)})),
              StatusIs(StatusCode::kResourceExhausted, "memory budget"));
  // Live requests grow until the last eighth is used up too.
  for (RequestId id = 1000; id < 1000 + requests; ++id) {
    Send(StepBuilder().Append(id, 4000, Tokens(4000)));
  }
  EXPECT_EQ(losses_.Total(Loss::kMemory), 30'016);
  EXPECT_EQ(TokensIn("c"), 2 * 30'016);
  for (RequestId id = 1000; id < 1000 + requests; ++id) Apply(StepBuilder().Close(id));
  ASSERT_OK(Add({"c"}, {}));  // Waits for its index.
  for (const Token first : {1000, 200'000}) {
    EXPECT_EQ(DraftFrom("c", Counting(first, 8), 1), Tokens{first + 8});
  }
}

TEST_P(CorpusMemoryTest, PublishedTextTurnsOverBesideALoadThatKeepsDrafting) {
  options_.limits.corpus_bytes = size_t{64'000} * kCorpusBytesPerToken;
  ASSERT_OK(Add({"c"}, {Counting(0, 40'000)}));
  const auto corpus = store().Get({"", "c"});
  for (Token first = 100'000; first < 300'000; first += 500) {
    PublishTo({"c"}, Counting(first, 500));
    ASSERT_EQ(DraftFrom("c", Counting(20'000, 4), 1), Tokens{20'004});
    ASSERT_OK(corpus->AwaitIndexed());
    ASSERT_EQ(DraftFrom("c", Counting(first, 4), 1), Tokens{first + 4});
  }
  EXPECT_EQ(corpus->Copy().text.loaded_lines(), 1251);
  EXPECT_EQ(DraftFrom("c", Counting(100'000, 4)), Tokens{});
  EXPECT_EQ(losses_.Total(Loss::kRefused), 0);
}

TEST_P(CorpusMemoryTest, ACorpusThatIsNearlyAllLoadedTurnsPublishedTextAway) {
  options_.limits.corpus_bytes = kSmallBytes;
  ASSERT_OK(Add({"c"}, {Counting(0, kSmallTokens - 33)}));
  PublishTo({"c"}, {5000, 5001, 5002});
  const CorpusVersion full = store().Get({"", "c"})->version();
  PublishTo({"c"}, {6000, 6001, 6002});
  EXPECT_EQ(store().Get({"", "c"})->version(), full);
  EXPECT_EQ(losses_.Total(Loss::kRefused), 32);
}

TEST_P(CorpusMemoryTest, RequestsTakeSpareCapacityThenTheOldestPublishedTextOfTheLargestCorpus) {
  options_.limits.memory_bytes = 4 << 20;
  PublishTo({"small"}, {1, 2, 3});
  for (const Token first : {1000, 110'000}) PublishTo({"large"}, Counting(first, 50'000));
  const uint64_t published = TokensIn("large");
  const size_t roomy = store().List().front().bytes;
  // No eviction could make room for the first, and the second is wrong in another way.
  EXPECT_THAT(Refusal(StepBuilder().Open({.tokens = Tokens(200'000)})),
              StatusIs(StatusCode::kResourceExhausted, "memory budget"));
  EXPECT_THAT(Refusal(StepBuilder().Open({.tokens = Tokens(100'000), .corpus = {"large", "x"}})),
              StatusIs(StatusCode::kFailedPrecondition, "tokenizer"));
  EXPECT_EQ(store().List().front().bytes, roomy);

  RequestId id = 100;
  const Tokens prompt(4000);
  while (store().List().front().bytes == roomy)
    Apply(StepBuilder().Open({.id = ++id, .tokens = prompt}));
  EXPECT_EQ(TokensIn("large"), published);
  while (TokensIn("large") == published) Apply(StepBuilder().Open({.id = ++id, .tokens = prompt}));
  EXPECT_EQ(TokensIn("large") + losses_.Total(Loss::kMemory), published);
  for (const char* name : {"large", "small"}) ASSERT_OK(Add({name}, {}));  // Waits for its index.
  EXPECT_EQ(DraftFrom("large", {1000, 1001}), Tokens{});
  EXPECT_EQ(DraftFrom("large", {159'000, 159'001}, 1), Tokens{159'002});
  EXPECT_EQ(DraftFrom("small", {1, 2}), Tokens{3});

  FillWithRequests(prompt.size());
  EXPECT_LT(TokensIn("large"), 5000);
  Append(101, kLoop);
  EXPECT_EQ(Draft(101), (Tokens{13, 14, 15}));
}

TEST_P(CorpusMemoryTest, ATenantThatIsFullEvictsOnlyItsOwnText) {
  options_.limits.tenant_memory_bytes = 1 << 20;
  for (const char* tenant : {"a", "b"}) {
    store()
        .Find({"c", "", tenant}, /*create=*/true)
        .value()
        ->Publish({.tokens = Counting(0, 27'000)});
  }
  Apply(StepBuilder().Open({.tokens = Tokens(20'000), .corpus = {.tenant = "a"}}));
  EXPECT_LT(TokensIn("c", "a"), 15'000);
  EXPECT_GT(TokensIn("c", "b"), 27'000);
}

TEST_P(CorpusMemoryTest, ADroppedCorpusServesNoDraftWhileAnotherStepHoldsIt) {
  ASSERT_OK(Add({"c"}, {{1, 2, 3}}));
  Apply(StepBuilder().Open({.id = 1, .tokens = Tokens{1, 2}, .corpus = {"c"}}));
  const auto held = store().Find({"c"}, /*create=*/false).value();
  EXPECT_EQ(Draft(1), Tokens{3});
  ASSERT_OK(store().Drop("c"));
  EXPECT_EQ(Draft(1), Tokens{});
  EXPECT_EQ(coordinator().GetUsage().corpus_bytes, 0);
  ASSERT_OK(Add({"c"}, {{1, 2, 4}}));
  EXPECT_EQ(Draft(1), Tokens{4});
}

TEST_P(CorpusMemoryTest, AnExceptionWhileIndexingCostsNoText) {
  faults_.Arm(Faults::kIndexing);
  PublishTo({"c"}, {1, 2, 3});
  EXPECT_EQ(losses_.index_failures, 1);
  ASSERT_OK(Add({"c"}, {}));
  EXPECT_EQ(DraftFrom("c", {1, 2}), Tokens{3});

  faults_.Arm(Faults::kIndexing);
  Tokens prompt = Counting(100, 5000);
  prompt.insert(prompt.end(), {100, 101});
  Apply(StepBuilder().Open({.id = 1, .tokens = prompt}));
  EXPECT_EQ(Draft(1, {1}), Tokens{102});
}

TEST_P(CorpusMemoryTest, AnExceptionInABatchFailsThatBatchAndStrandsNobody) {
  const auto draft = [this](const char* client) {
    int failures = 0;
    for (int i = 0; i < 200; ++i) {
      const StepOutput output =
          Send(StepBuilder().Open(Reopen(1, kLoop, PolicyId::kNgram)).Draft(1, {3}), client);
      failures += output.errors.empty() ? 0 : 1;
      EXPECT_EQ(output.tokens, output.errors.empty() ? (Tokens{13, 14, 15}) : Tokens{});
    }
    return failures;
  };
  coordinator();
  faults_.Arm(Faults::kBatch, 100);
  auto first = std::async(std::launch::async, draft, "a");
  auto second = std::async(std::launch::async, draft, "b");
  const int failures = draft("c") + first.get() + second.get();
  EXPECT_THAT(failures, ::testing::AllOf(::testing::Ge(1), ::testing::Le(3)));
  EXPECT_OK(coordinator().fatal_error());
}

}  // namespace
}  // namespace draftd::test
