// blend's shared logic, part by part, against brute force. server/blend_random_test.cc holds the
// GPU to the same bits.
#include <cmath>
#include <map>

#include "kernels/backend/cpu_backend.h"
#include "kernels/blend/corpus_ring.h"
#include "kernels/blend/history_index.h"
#include "kernels/blend/query.h"
#include "kernels/blend/step_cpu.h"
#include "tests/support/kernel_test.h"
#include "tests/support/random_text.h"

namespace draftd::blend {
namespace {

using test::RandomText;
using test::StatusIs;
using test::Tokens;

uint32_t AgreementByBruteForce(const Tokens& text, size_t begin, size_t position,
                               const Tokens& context) {
  uint32_t mask = 0;
  for (size_t back = 1; back <= 32 && back <= position - begin && back <= context.size(); ++back) {
    if (text[position - back] == context[context.size() - back]) mask |= 1U << (back - 1);
  }
  return mask;
}

// A ring in host memory that has been fed several times its size, and all the text that it was fed.
class WrappedRingTest : public ::testing::Test {
 protected:
  static constexpr size_t kLines = 20;

  void SetUp() override {
    ring_ = test::EmptyRing(*backend_, {&HostMemory(), &budget_}, kLines);
    for (int number = 0; number < 67; ++number) {
      Line line = {.tag = random_.OneIn(4) ? kContextTag : kDocumentTag};
      for (Token& token : line.tokens) {
        token = random_.OneIn(20) ? kSeparator : random_.Between(0, 5);
      }
      text_.insert(text_.end(), std::begin(line.tokens), std::end(line.tokens));
      tags_.push_back(line.tag);
      const Feed feeds[] = {ring_->MakeFeed(line)};
      for (int job = 0; job < kInsertJobs; ++job) FeedOnCpu(feeds, job);
    }
    source_ = ring_->view();
  }

  RandomText random_{11};
  MemoryBudget budget_{1 << 20};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  std::unique_ptr<CorpusRing> ring_;
  Tokens text_;
  std::vector<Tag> tags_;
  SourceView source_;
};

TEST_F(WrappedRingTest, IndexIsAFunctionOfTheLiveTokens) {
  ASSERT_EQ(source_.end - source_.begin, kLines * kLineTokens);
  std::vector<uint32_t> words(source_.index.word_count());
  const IndexView expected = {words.data(), source_.index.bucket_count};
  for (Position position = source_.begin; position < source_.end; ++position) {
    ASSERT_EQ(source_.tokens[source_.Offset(position)], text_[position]);
    if (text_[position] == kSeparator || tags_[position / kLineTokens] == kContextTag) continue;
    ++CounterFor(expected, text_[position]);
    for (int order = 0; order < kOrders; ++order) {
      Position* slots = BucketFor(expected, order, &text_[position]).slots;
      std::copy_backward(slots, slots + kBucketSlots - 1, slots + kBucketSlots);
      slots[0] = position;
    }
  }
  const size_t slots = size_t{expected.bucket_count} * kOrders * kBucketSlots;
  for (size_t i = 0; i < words.size(); ++i) {
    const uint32_t word = source_.index.words[i];
    ASSERT_EQ(i < slots && word < source_.begin ? 0 : word, words[i]) << "word " << i;
  }
}

TEST_F(WrappedRingTest, AgreementStopsAtTheOldestTokenAndCrossesTheSeam) {
  for (Position position = source_.begin + 1; position < source_.end; ++position) {
    Tokens tail(random_.Between(1, kContextTokens));
    for (Token& token : tail) token = random_.Between(0, 5);
    Context context;
    std::ranges::fill(context.padded, kNothing);
    std::ranges::copy(tail, context.padded + Context::kMargin + kContextTokens - tail.size());
    ASSERT_EQ(Agreement<SingleLane>(source_, context, position),
              AgreementByBruteForce(text_, source_.begin, position, tail));
  }
}

TEST(BucketTest, KeepsTheGreatestPositionsInAnyOrderOfInsertion) {
  std::vector<Position> positions = {3, 50, 7, 41, 9, 12, 33, 1, 28, 19, 64};
  std::mt19937 random(12);
  for (int round = 0; round < 50; ++round) {
    std::shuffle(positions.begin(), positions.end(), random);
    Bucket bucket = {};
    for (const Position position : positions) InsertInto(bucket, position);
    EXPECT_THAT(bucket.slots, ::testing::ElementsAre(64, 50, 41, 33, 28, 19, 12, 9));
  }
}

// Checks the one query of a one-token draft against the text itself.
void CheckQuery(const Tokens& text, const Query& query) {
  std::map<Token, uint32_t> votes;
  uint32_t longest = 0;
  for (const Occurrence& found : std::span(query.occurrences, query.occurrence_count)) {
    ASSERT_EQ(found.token, text.at(found.position));
    ASSERT_EQ(found.agreement, AgreementByBruteForce(text, 0, found.position, text));
    votes[found.token] += found.vote();
    longest = std::max<uint32_t>(longest, std::countr_one(found.agreement));
  }
  ASSERT_EQ(query.token_count, votes.size());
  ASSERT_EQ(query.tallies[kNoneOfThem].longest(), longest);
  for (int i = 0; i < query.candidate_count(); ++i) {
    const Token candidate = query.ranked[i].token;
    const uint32_t vote = votes.at(candidate);
    ASSERT_EQ(query.tallies[i].vote(), vote);
    ASSERT_GE(query.frequencies[i][kOwn], std::ranges::count(text, candidate));
    votes.erase(candidate);
    for (const auto& [token, other] : votes) ASSERT_LE(other, vote);
  }
}

TEST(QueryTest, FindsRealOccurrencesAndRanksTokensByVote) {
  RandomText random(13);
  Tokens text;
  int found_newest = 0;
  int had_newest = 0;
  const auto backend = MakeCpuBackend(DefaultWeights(), 1, [&](int32_t, const Query& query) {
    CheckQuery(text, query);
    for (size_t position = text.size() - 1; position >= 4; --position) {
      if ((AgreementByBruteForce(text, 0, position, text) & 15) != 15) continue;
      ++had_newest;
      found_newest +=
          std::any_of(query.occurrences, query.occurrences + query.occurrence_count,
                      [&](const Occurrence& found) { return found.position == position; });
      break;
    }
  });
  MemoryBudget budget(1 << 20);
  for (int round = 0; round < 600; ++round) {
    text = random.Next({}, random.Between(1, 600), random.OneIn(2) ? 4 : 30);
    Tokens stored = text;
    stored.resize(WithHeadroom(text.size()));
    const auto length = static_cast<int32_t>(text.size());
    const auto index =
        HistoryIndex::Build(*backend, {&HostMemory(), &budget}, stored.data(), length).value();
    std::array<Cursor, 3> trail = {};
    trail[0].anchors[1] = {static_cast<Position>(random.Between(0, length)), length - 1, 3, kOwn};
    Work work = {.rows = {{.text = stored.data(),
                           .stored = length,
                           .length = length,
                           .max_draft = 1,
                           .method = Method::kBlend,
                           .blend = {.trail = trail.data(), .resume = 0}}},
                 .outcomes = {{}},
                 .drafts = {0},
                 .nodes = {{}}};
    ASSERT_OK(index->PrepareRow(work.rows[0], work.outcomes[0]));
    ASSERT_OK(backend->Run(std::array{&work}, [] {}));
  }
  // Only a bucket that eight newer collisions have filled can lose the newest match.
  EXPECT_GT(had_newest, 200);
  EXPECT_GE(found_newest, had_newest * 9 / 10);
}

TEST(ScorerTest, IntegerSoftmaxIsCloseToTheRealOne) {
  RandomText random(14);
  for (int round = 0; round < 2000; ++round) {
    const int candidates = random.Between(1, kCandidates);
    std::array<int32_t, kOptions> logits;
    for (int32_t& logit : logits) logit = random.Between(-9000, 9000);
    const auto odds = [&](int option) { return std::exp2(logits[option] / 1024.0); };
    double total = odds(kNoneOfThem);
    for (int i = 0; i < candidates; ++i) total += odds(i);
    EXPECT_NEAR(Softmax(logits.data(), candidates).Probability(logits[0]) / double{kCertain},
                odds(0) / total, 0.003);
  }
  const int32_t extremes[kOptions] = {1 << 30, -(1 << 30), 0, 0, 0, 0, 0, -(1 << 30)};
  EXPECT_EQ(Softmax(extremes, 2).Probability(extremes[0]), kCertain - 1);
  EXPECT_EQ(Softmax(extremes, 2).Probability(extremes[1]), 0);
}

TEST(WeightsTest, FileIsReadBackOrRefusedWithItsCause) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const std::string bytes = SerializeWeights(DefaultWeights());
  EXPECT_EQ(SerializeWeights(ParseWeights(bytes).value()), bytes);
  const auto flipped = [&](size_t at) {
    std::string damaged = bytes;
    damaged[at] ^= 1;
    return ParseWeights(damaged).status();
  };
  EXPECT_THAT(flipped(0), StatusIs(kInvalid, "not a draftd weights file"));
  EXPECT_THAT(flipped(9), StatusIs(kInvalid, "version 260"));
  EXPECT_THAT(flipped(5000), StatusIs(kInvalid, "damaged"));
  EXPECT_THAT(ParseWeights(bytes + "x").status(), StatusIs(kInvalid, "damaged"));
  EXPECT_THAT(ParseWeights(bytes.substr(0, 100)).status(), StatusIs(kInvalid, "damaged"));
  Weights wild = DefaultWeights();
  wild.main.second.gain[3] = INT32_MIN;
  EXPECT_THAT(ParseWeights(SerializeWeights(wild)).status(), StatusIs(kInvalid, "out of range"));
  wild = DefaultWeights();
  wild.head.first.bias[3] = INT32_MAX;
  EXPECT_THAT(ParseWeights(SerializeWeights(wild)).status(), StatusIs(kInvalid, "out of range"));
}

}  // namespace
}  // namespace draftd::blend
