// Corpora: who sees what and when, and what they cost.
#include <thread>

#include "tests/support/corpus_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using absl::StatusCode;

using CorpusTest = CorpusFixture;

TEST_P(CorpusTest, RunningRequestSeesALongerMatchAddedAfterItStarted) {
  ASSERT_OK(Add({"c"}, {{62, 63, 70, 71}}));
  Apply(StepBuilder().Open({.id = 1, .tokens = Tokens{61, 62, 63}, .corpus = {"c"}}));
  EXPECT_EQ(Draft(1, {2}), (Tokens{70, 71}));
  ASSERT_OK(Add({"c"}, {{61, 62, 63, 80, 81}}));
  EXPECT_EQ(Draft(1, {2}), (Tokens{80, 81}));
  EXPECT_EQ(Info(1).last_source, Source::kCorpus);
  EXPECT_EQ(DraftFrom("c", {61, 62, 63}, 2), (Tokens{80, 81}));
}

TEST_P(CorpusTest, AcknowledgedDocumentIsVisibleAtOnce) {
  for (Token x = 0; x < 30000; x += 3) {
    ASSERT_OK(Add({"c"}, {{x, x + 1, x + 2}}));
    ASSERT_EQ(DraftFrom("c", {x, x + 1}), Tokens{x + 2});
  }
}

TEST_P(CorpusTest, DropDuringALoadFailsTheLoadAndFreesIt) {
  {
    const auto load = store().BeginLoad({"c"}).value();
    ASSERT_OK(load->Add({.tokens = Tokens{5, 6, 7}}, kMaxVocabSize));
    EXPECT_OK(store().Drop("c"));
    ASSERT_OK(load->Add({.tokens = Tokens{8, 9}}, kMaxVocabSize));
    EXPECT_THAT(store().Commit(*load).status(),
                StatusIs(StatusCode::kAborted, "dropped during the load"));
  }
  EXPECT_EQ(DraftFrom("c", {5, 6}), Tokens{});
  EXPECT_THAT(store().Drop("c"), StatusIs(StatusCode::kNotFound, "\"c\""));
  EXPECT_EQ(coordinator().GetTotals().used_bytes, 0);
}

TEST_P(CorpusTest, DocumentLargerThanTheCorpusIsRefusedAndEvictsNothing) {
  options_.limits.corpus_bytes = kSmallBytes;
  ASSERT_OK(Add({"c"}, {Counting(0, kSmallTokens - 2)}));
  EXPECT_EQ(DraftFrom("c", {1300, 1301}), (Tokens{1302, 1303, 1304}));
  ASSERT_OK(Add({"c"}, {Counting(5000, kSmallTokens - 1)}));
  EXPECT_THAT(Add({"c"}, {{1, 2, 3}, Counting(9000, kSmallTokens)}),
              StatusIs(StatusCode::kResourceExhausted, "a corpus holds 1344"));
  EXPECT_EQ(DraftFrom("c", {6300, 6301}), (Tokens{6302, 6303, 6304}));
  EXPECT_EQ(store().List()[0].tokens, kSmallTokens);
  EXPECT_EQ(DraftFrom("c", {1, 2}), Tokens{});
}

TEST_P(CorpusTest, OldestTextGoesFirstAndRequestsKeepTheirOwn) {
  options_.limits.corpus_bytes = kSmallBytes;
  Apply(StepBuilder().Open({.id = 1, .tokens = kLoop, .corpus = {"c"}}));
  for (Token first = 1000; first < 6000; first += 100) {
    ASSERT_OK(Add({"c"}, {Counting(first, 100)}));
    EXPECT_LE(store().List()[0].bytes, kSmallBytes);
  }
  EXPECT_EQ(DraftFrom("c", {5900, 5901}), (Tokens{5902, 5903, 5904}));
  EXPECT_EQ(DraftFrom("c", {1000, 1001}), Tokens{});
  EXPECT_EQ(Draft(1), (Tokens{13, 14, 15}));
}

TEST_P(CorpusTest, CorporaAreApartAndSoAreDocuments) {
  ASSERT_OK(Add({"g1"}, {{91, 92, 93}, {94, 95, 96}, Counting(200, 31), {300, 301}}));
  ASSERT_OK(Add({"g2"}, {{91, 92, 99}}));
  EXPECT_EQ(DraftFrom("g1", {91, 92}), Tokens{93});
  EXPECT_EQ(DraftFrom("g1", Counting(220, 10)), Tokens{230});
  EXPECT_EQ(DraftFrom("g2", {91, 92}), Tokens{99});
  EXPECT_EQ(DraftFrom("g3", {91, 92}), Tokens{});
  EXPECT_EQ(DraftFrom("", {91, 92}), Tokens{});

  Apply(StepBuilder().Open({.id = 1, .tokens = Tokens{91, 92}, .corpus = {"g1"}}));
  ASSERT_OK(store().Drop("g1"));
  EXPECT_EQ(DraftFrom("g1", {91, 92}), Tokens{});
  EXPECT_EQ(Draft(1), Tokens{});
  ASSERT_OK(Add({"g1"}, {{91, 92, 97}}));
  EXPECT_EQ(Draft(1), Tokens{97});
}

TEST_P(CorpusTest, IsTiedToATokenizerAndNeverDraftsOutsideTheVocabulary) {
  ASSERT_OK(Add({"c", "gpt2"}, {{1, 2, 500}}));
  const auto mismatch =
      StatusIs(StatusCode::kFailedPrecondition, R"(tokenizer "gpt2", not "llama")");
  EXPECT_THAT(Add({"c", "llama"}, {{1}}), mismatch);
  EXPECT_THAT(Refusal(StepBuilder().Open({.corpus = {"c", "llama"}})), mismatch);
  Apply(StepBuilder().Open(
      {.id = 1, .tokens = Tokens{1, 2}, .vocab_size = 500, .corpus = {"c", "gpt2"}}));
  EXPECT_EQ(Draft(1), Tokens{});
}

TEST_P(CorpusTest, BadSharingIsRefused) {
  options_.limits.corpora = 1;
  EXPECT_THAT(Refusal(StepBuilder().Open({.publish = Publish::kClose})),
              StatusIs(StatusCode::kInvalidArgument, "publish needs a corpus"));
  EXPECT_THAT(
      Refusal(StepBuilder().Open({.options = {.policy = PolicyId::kNgram}, .corpus = {"c"}})),
      StatusIs(StatusCode::kInvalidArgument, "blend"));
  EXPECT_THAT(Add({std::string(257, 'x')}, {}),
              StatusIs(StatusCode::kInvalidArgument, "name is 257"));
  EXPECT_THAT(Add({"c"}, {{1, -1}}), StatusIs(StatusCode::kInvalidArgument, "tokens[1]"));
  ASSERT_OK(Add({"d"}, {{1}}));
  EXPECT_THAT(Add({"c"}, {{1}}), StatusIs(StatusCode::kResourceExhausted, "1 corpora"));
}

TEST_P(CorpusTest, PublishesAsItRunsOrAtCloseOrNever) {
  const Tokens prompt = {7, 8, 9};
  for (const Publish publish : {Publish::kRunning, Publish::kClose, Publish::kNever}) {
    const std::string name = std::to_string(static_cast<int>(publish));
    Apply(StepBuilder().Open({.id = 1, .tokens = prompt, .corpus = {name}, .publish = publish}));
    Append(1, Counting(100, 100));
    EXPECT_EQ(DraftFrom(name, {100}, 1), publish == Publish::kRunning ? Tokens{101} : Tokens{});
    EXPECT_EQ(DraftFrom(name, {170, 171}), Tokens{});
    Apply(StepBuilder().Close(1));
    EXPECT_EQ(DraftFrom(name, {161, 162}),
              publish == Publish::kNever ? Tokens{} : (Tokens{163, 164, 165}));
    EXPECT_EQ(DraftFrom(name, {8, 9}), Tokens{}) << "no token of a prompt is stored";
  }
  EXPECT_EQ(store().List().size(), 2);
}

TEST_P(CorpusTest, RequestDoesNotCountItsOwnPassagesAndOthersSeeThemNextBatch) {
  ASSERT_OK(Add({"c"}, {{1}}));
  Apply(StepBuilder()
            .Open({.id = 1, .corpus = {"c"}, .publish = Publish::kRunning})
            .Open({.id = 2, .tokens = Tokens{110, 111}, .corpus = {"c"}}));
  EXPECT_EQ(Send(StepBuilder().Append(1, 0, Counting(100, 64)).Draft(2, {1}).Build(kClient)).tokens,
            Tokens{});
  EXPECT_EQ(Draft(2, {1}), Tokens{112});
  Apply(StepBuilder().Truncate(1, 12));
  EXPECT_EQ(Draft(1), Tokens{});
}

TEST_P(CorpusTest, IdleCorporaExpireUnlessTheyWereLoaded) {
  std::chrono::steady_clock::time_point now;
  options_.clock = [&] { return now; };
  options_.limits.corpus_idle = std::chrono::seconds(10);
  ASSERT_OK(Add({"loaded"}, {{1}}));
  for (const char* name : {"busy", "idle"}) {
    Apply(StepBuilder()
              .Open({.corpus = {name}, .publish = Publish::kClose})
              .Append(0, 0, kLoop)
              .Close(0));
  }
  EXPECT_EQ(coordinator().ExpireCorpora(), 0);
  now += std::chrono::seconds(10);
  DraftFrom("busy", {11});
  EXPECT_EQ(coordinator().ExpireCorpora(), 1);
  EXPECT_EQ(losses_.Total(Loss::kIdle), 32);
  EXPECT_THAT(store().Drop("idle"), StatusIs(StatusCode::kNotFound, "idle"));
}

TEST_P(CorpusTest, TenThousandSmallCorporaFitInAQuarterOfAGigabyte) {
  for (Token group = 0; group < 10000; ++group) {
    Apply(StepBuilder()
              .Open({.tokens = Tokens{1, 2},
                     .corpus = {std::to_string(group)},
                     .publish = Publish::kRunning})
              .Append(0, 2, Counting(group + 10, 200))
              .Close(0));
  }
  EXPECT_EQ(DraftFrom("4321", {4331}, 1), Tokens{4332});
  EXPECT_LE(coordinator().GetTotals().used_bytes, 256 << 20);
}

TEST_P(CorpusTest, LargeCorpusTakesAtMost32BytesAToken) {
  ASSERT_OK(Add({"c"}, {RandomText(17).Next({}, 1 << 20, 50000)}));
  EXPECT_LE(coordinator().GetTotals().used_bytes, 32 << 20);
}

TEST_P(CorpusTest, PositionsStartAgainBeforeTheyOverflow) {
  Resources resources(NewBackend(), {}, 0, 1);
  MemoryBudget* const budget = resources.budgets.Of("").value();
  const CorpusSpec spec = {.backend = resources.backend.get(),
                           .indexer = &resources.indexer,
                           .counter = &resources.indexer,
                           .batcher = &resources.batcher,
                           .budget = budget,
                           .observer = &no_observer,
                           .max_lines = 8,
                           .max_position = 1024};
  const auto corpus = std::make_shared<Corpus>(spec, CorpusKey{"c"});
  for (uint64_t number = 1; number <= 100; ++number) {
    corpus->Publish({.tokens = Counting(0, 50)});
    ASSERT_OK(corpus->AwaitIndexed());
    SharedWork look = {.batch_number = UINT64_MAX - number};
    Row row;
    corpus->Join(look, {&row, 1});
    const blend::SourceView view = row.blend.corpus;
    ASSERT_LE(view.end, 1024);
    ASSERT_EQ(view.end - view.begin, std::min<uint64_t>(64 * number, 256));
  }
}

TEST_P(CorpusTest, SurvivesWritersReadersAndDropsOnManyThreads) {
  options_.limits.corpus_bytes = 4 * kSmallBytes;
  coordinator();
  {
    std::vector<std::jthread> threads;
    for (const char* client : {"a", "b", "c", "d"}) {
      threads.emplace_back([this, client] {
        Apply(StepBuilder().Open({.corpus = {"c"}, .publish = Publish::kRunning}), client);
        for (int32_t length = 0; length < 6000; length += 20) {
          const StepOutput output = Send(
              StepBuilder().Append(0, length, Counting(length, 20)).Draft(0, {2}).Build(client));
          ASSERT_THAT(output.errors, ::testing::IsEmpty());
          ASSERT_THAT(output.tokens, ::testing::Each(::testing::Lt(6000)));
        }
        Apply(StepBuilder().Close(0), client);
      });
    }
    for (int round = 0; round < 40; ++round) {
      EXPECT_OK(Add({"c"}, {Counting(round, 900)}));
      if (round % 8 == 0) store().Drop("c").IgnoreError();
    }
  }
  ASSERT_OK(Add({"c"}, {{7000, 7001, 7002}}));
  EXPECT_EQ(DraftFrom("c", {7000, 7001}), Tokens{7002});
}

ON_EVERY_BACKEND(CorpusTest);

}  // namespace
}  // namespace draftd::test
