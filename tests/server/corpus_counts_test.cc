// What a large corpus's counts do for drafts, and what they cost.
#include "kernels/backend/cpu_backend.h"
#include "tests/support/corpus_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

constexpr size_t kCountedTokens = CountedLines::kLeastText * blend::kLineTokens;
constexpr Token kCue = 7;

// Documents of 2,047 tokens, which fill whole lines. In each, `follower` comes after kCue 20 times.
std::vector<Tokens> CuedDocuments(uint32_t seed, size_t tokens, Token follower) {
  std::mt19937 random(seed);
  std::vector<Tokens> documents(tokens / 2048, Tokens(2047));
  for (Tokens& document : documents) {
    for (Token& token : document) token = static_cast<Token>(100 + random() % 50'000);
    for (size_t i = 50; i < document.size(); i += 100) {
      document[i] = kCue;
      document[i + 1] = follower;
    }
  }
  return documents;
}

// Enough other followers of kCue to fill its bucket.
Tokens Distraction() {
  Tokens tokens;
  for (Token i = 0; i < 12; ++i) tokens.insert(tokens.end(), {60'000 + i, kCue, 61'000 + i});
  return tokens;
}

void LoadInto(CorpusStore& store, std::span<const Tokens> documents) {
  const auto load = store.BeginLoad({"c"}).value();
  for (const Tokens& tokens : documents) ASSERT_OK(load->Add({.tokens = tokens}, kMaxVocabSize));
  ASSERT_OK(store.Commit(*load).status());
}

// Chains and trees, with their parents and probabilities, after pieces of the documents.
auto DraftsOf(Coordinator& coordinator, std::span<const Tokens> documents) {
  RandomText random(41);
  StepBuilder builder;
  for (RequestId id = 0; id < 200; ++id) {
    const Tokens& from = documents[random.Between(0, static_cast<int>(documents.size()) - 1)];
    builder
        .Open({.id = id,
               .tokens = random.Next(from, random.Between(1, 200), 40),
               .options = {.tree = id % 2 == 0},
               .corpus = {"c"}})
        .Draft(id, {24})
        .Close(id);
  }
  StepInput step = builder.Build("reader");
  step.wait = true;
  StepOutput output;
  EXPECT_OK(coordinator.Step(step, output));
  EXPECT_GT(output.tokens.size(), 2000);
  return std::tuple(output.tokens, output.parents, output.probabilities);
}

class CorpusCountsTest : public CorpusFixture {
 protected:
  // Whether a wide tree has `token` straight after kCue.
  bool Offers(Token token) {
    const Tokens history = {99, kCue};
    StepBuilder builder;
    builder.Open({.tokens = history, .options = {.tree = true}, .corpus = {"c"}}).Draft(0, {128});
    const StepOutput output = Send(builder.Close(0).Build("reader"));
    for (size_t i = 0; i < output.tokens.size(); ++i) {
      if (output.tokens[i] == token && output.parents[i] == -1) return true;
    }
    return false;
  }

  // Zero if batches are given none.
  size_t BytesOfCounts() {
    SharedWork look = {.batch_number = --last_look_};
    Row row;
    store().Get({"", "c"})->Join(look, {&row, 1});
    return row.blend.counts.set_count * sizeof(blend::CountSet);
  }

 private:
  uint64_t last_look_ = UINT64_MAX;
};

TEST_P(CorpusCountsTest, DraftsTheCommonestFollowerWhenNoNewPlaceHasIt) {
  std::vector<Tokens> documents = CuedDocuments(1, 2 * kCountedTokens, 8);
  documents.push_back(Distraction());
  ASSERT_OK(Add({"c"}, documents));
  EXPECT_THAT(DraftFrom("c", {99, kCue}, 1), ::testing::ElementsAre(8));
  const auto capacity = store().List()[0].bytes - BytesOfCounts() - sizeof(blend::CountSet);
  EXPECT_EQ(capacity % Capacity::kBytesPerLine, 0);
  EXPECT_EQ(coordinator().GetUsage().corpus_bytes, store().List()[0].bytes);
  ASSERT_OK(store().Drop("c"));
  EXPECT_EQ(coordinator().GetUsage().corpus_bytes, 0);
}

TEST_P(CorpusCountsTest, SmallCorpusHasNone) {
  ASSERT_OK(Add({"c"}, CuedDocuments(1, kCountedTokens - 2048, 8)));
  EXPECT_EQ(BytesOfCounts(), 0);
  EXPECT_EQ(store().List()[0].bytes % Capacity::kBytesPerLine, 0);
}

TEST_P(CorpusCountsTest, ForgetsTextThatHasLeft) {
  options_.limits.corpus_bytes = 2 * kCountedTokens * kCorpusBytesPerToken;
  for (const Tokens& output : CuedDocuments(1, 2 * kCountedTokens, 8)) PublishTo({"c"}, output);
  PublishTo({"c"}, Distraction());
  store().Get({"", "c"})->AwaitCounts();
  EXPECT_TRUE(Offers(8));
  for (const Tokens& output : CuedDocuments(2, 2 * kCountedTokens, 9)) PublishTo({"c"}, output);
  PublishTo({"c"}, Distraction());
  EXPECT_FALSE(Offers(8));
  store().Get({"", "c"})->AwaitCounts();
  EXPECT_TRUE(Offers(9));
}

TEST_P(CorpusCountsTest, GiveWayBeforeAnyTextDoes) {
  options_.limits.memory_bytes = 64 << 20;
  ASSERT_OK(Add({"c"}, CuedDocuments(1, 4 * kCountedTokens, 8)));
  ASSERT_GT(BytesOfCounts(), 0);
  const Tokens prompt(4000, 1);
  for (RequestId id = 0; BytesOfCounts() > 0; ++id) {
    Apply(StepBuilder().Open({.id = id, .tokens = prompt}));
  }
  EXPECT_EQ(TokensIn("c"), 4 * kCountedTokens);
  EXPECT_THAT(losses_.Take(), ::testing::IsEmpty());
}

TEST_P(CorpusCountsTest, FailedBuildLosesNothing) {
  ASSERT_OK(Add({"c"}, CuedDocuments(1, kCountedTokens - 2048, 8)));
  faults_.Arm(Faults::kAllocation);
  ASSERT_OK(Add({"c"}, CuedDocuments(2, 4096, 8)));
  EXPECT_EQ(losses_.index_failures, 1);
  EXPECT_EQ(BytesOfCounts(), 0);
  EXPECT_EQ(store().List()[0].bytes % Capacity::kBytesPerLine, 0);
  EXPECT_THAT(DraftFrom("c", {99, kCue}, 1), ::testing::ElementsAre(8));
}

// The twins are on the CPU, so this also holds a GPU to the CPU's bits.
TEST_P(CorpusCountsTest, SameTextGivesTheSameDraftsHoweverItCame) {
  options_.limits.corpus_bytes = 3 * kCountedTokens / 2 * kCorpusBytesPerToken;
  RandomText random(42);
  const Tokens phrases = random.Next({}, 3000, 400);
  std::vector<Tokens> documents;
  // Before the corpus is full, and when it has lost its first documents.
  for (const size_t count : {75, 130}) {
    while (documents.size() < count) {
      LoadInto(store(), {&documents.emplace_back(random.Next(phrases, 2047, 400)), 1});
    }
    const auto expected = DraftsOf(coordinator(), documents);
    ASSERT_GT(BytesOfCounts(), 0);

    const auto loaded = Coordinator::Create(MakeCpuBackend(), options_).value();
    LoadInto(loaded->corpora(), std::span(documents).last(TokensIn("c") / 2048));
    EXPECT_TRUE(DraftsOf(*loaded, documents) == expected);

    const auto restarted = Coordinator::Create(MakeCpuBackend(), options_).value();
    const auto load = restarted->corpora().BeginLoad({"c"}).value();
    const CorpusText text = store().Copy({"", "c"}).value().text;
    for (uint64_t i = text.begin(); i < text.end(); ++i) ASSERT_OK(load->Add({&text.line(i), 1}));
    ASSERT_OK(restarted->corpora().Restore(*load, /*may_expire=*/false).status());
    restarted->corpora().FinishRestoring();
    EXPECT_TRUE(DraftsOf(*restarted, documents) == expected);
  }
}

ON_EVERY_BACKEND(CorpusCountsTest);

TEST(CountedLinesTest, StillFitOnlyWhileTheyWouldBeChosenAgain) {
  std::mt19937 random(43);
  CorpusText text;
  CountedLines held;
  int changes = 0;
  for (int round = 0; round < 1500; ++round) {
    Tokens tokens(random() % 1000);
    std::ranges::generate(tokens, [&] { return random() % 1000; });
    ASSERT_OK(text.Append(Passage{.tokens = tokens}));
    text.KeepNewest(3 * CountedLines::kLeastText);
    if (text.size() < CountedLines::kLeastText) continue;
    const CountedLines lines = CountedLines::Of(text);
    ASSERT_TRUE(lines.StillFit(text));
    ASSERT_TRUE(text.begin() < lines.begin && lines.end <= text.end());
    ASSERT_GT(lines.end - lines.begin, text.size() * 2 / 3);
    if (held.StillFit(text)) {
      ASSERT_TRUE(held.begin == lines.begin && held.end == lines.end);
    } else {
      held = lines;
      ++changes;
    }
  }
  EXPECT_TRUE(changes > 20 && changes < 150) << changes;
}

}  // namespace
}  // namespace draftd::test
