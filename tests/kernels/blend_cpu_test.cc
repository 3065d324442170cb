// The CPU's fast paths for blend, against the code that the GPU runs and a network of plain loops.
#include <map>

#include "kernels/backend/cpu_backend.h"
#include "kernels/blend/corpus_ring.h"
#include "kernels/blend/count_table.h"
#include "kernels/blend/head_inputs.h"
#include "kernels/blend/step_cpu.h"
#include "kernels/blend/step_team.h"
#include "tests/support/backend_test.h"
#include "tests/support/kernel_test.h"
#include "tests/support/random_forecast.h"
#include "tests/support/simulated_block.h"

namespace draftd::blend {
namespace {

template <typename AnyInputs>
int32_t PlainLogit(const NetworkOf<AnyInputs>& network, const AnyInputs& inputs, int option) {
  constexpr int kOwnInputs = AnyInputs::kPerOption;
  uint8_t activations[kFirstUnits];
  for (int unit = 0; unit < kFirstUnits; ++unit) {
    int32_t sum = network.first.bias[unit];
    for (int i = 0; i < AnyInputs::kCount; ++i) {
      sum += network.first.weights[unit][i] *
             (i < kOwnInputs ? inputs.options[option][i] : inputs.query[i - kOwnInputs]);
    }
    activations[unit] = UnitActivation(sum, network.first.gain[unit]);
  }
  int32_t logit = 0;
  for (int unit = 0; unit < kSecondUnits; ++unit) {
    int32_t sum = network.second.bias[unit];
    for (int i = 0; i < kFirstUnits; ++i) sum += network.second.weights[unit][i] * activations[i];
    logit += UnitOutput(sum, network.second.gain[unit]);
  }
  return logit;
}

template <typename Lanes>
struct PlainScorer {
  void Score(const Sources& sources, Query& query) const {
    Run(weights.main, query.inputs, query);
    if (!query.opinion.exists()) return;
    WriteHeadInputs<Lanes>(sources, query);
    Run(weights.head, query.head_inputs, query);
  }

  void Run(const auto& network, const auto& inputs, Query& query) const {
    for (int i = Lanes::index(); i < kOptions; i += Lanes::kCount) {
      query.logits[i] = PlainLogit(network, inputs, i);
    }
    Lanes::Sync();
  }

  const Weights& weights;
};

template <typename AnyInputs>
void ExpectPlainLogits(NetworkOf<AnyInputs> Weights::*member) {
  test::RandomText random(21);
  Weights weights = DefaultWeights();
  NetworkOf<AnyInputs>& network = weights.*member;
  // The extremes are where a product of bytes would saturate.
  for (int i = 0; i < AnyInputs::kCount; ++i) {
    network.first.weights[0][i] = INT8_MAX;
    network.first.weights[1][i] = INT8_MIN;
  }
  for (const Instructions instructions : SupportedInstructions()) {
    const auto scorer = CpuScorer::Create(weights, instructions);
    for (int round = 0; round < 200; ++round) {
      AnyInputs inputs;
      for (uint8_t& byte : std::span(reinterpret_cast<uint8_t*>(&inputs), sizeof(inputs))) {
        byte = round == 0 ? 255 : random.Between(0, 255) * random.Between(0, 1);
      }
      const int candidates = random.Between(0, kCandidates);
      int32_t logits[kOptions];
      scorer->Score(inputs, candidates, logits);
      for (int i = 0; i < kOptions; ++i) {
        if (!IsOption(i, candidates)) continue;
        ASSERT_EQ(logits[i], PlainLogit(network, inputs, i)) << static_cast<int>(instructions);
      }
    }
  }
}

TEST(CpuScorerTest, EverySetOfInstructionsGivesThePlainLogits) {
  ExpectPlainLogits(&Weights::main);
  ExpectPlainLogits(&Weights::head);
}

TEST(VoteTableTest, RanksAsASortDoesUpToATokenForEveryVoter) {
  if (!test::kCanSimulateBlocks) GTEST_SKIP() << "a sanitizer is on";
  using Block = test::SimulatedBlock<1>;
  std::mt19937 random(25);
  for (int round = 0; round < 300; ++round) {
    const uint32_t tokens = 1U << random() % 31;
    std::vector<Ballot> ballots(round % 3 == 0 ? kVoters : random() % kVoters);
    std::map<Token, uint32_t> weights;
    for (int voter = 0; voter < std::ssize(ballots); ++voter) {
      const Ballot ballot = ballots[voter] =
          Ballot::Cast(static_cast<Token>(random() % tokens), 1 + random() % 9, voter);
      const auto [known, is_new] = weights.emplace(ballot.token, ballot.weight);
      if (!is_new) known->second += ballot.weight & ~Ballot::kVoterMask;
    }
    VoteTable table = {};
    for (const Ballot ballot : ballots) table.Add(ballot);
    Ballot ranked[kRanked];
    ASSERT_TRUE(
        Block::Run(random, [&] { EXPECT_EQ(table.Rank<Block::Lanes>(ranked), weights.size()); }));
    for (const Ballot ballot : ranked) {
      const auto heaviest =
          std::ranges::max_element(weights, {}, [](const auto& each) { return each.second; });
      ASSERT_EQ(ballot.token, weights.empty() ? kNothing : heaviest->first);
      if (!weights.empty()) weights.erase(heaviest);
    }
  }
}

// The memory behind a row that has nothing stored yet.
struct RowMemory {
  test::Tokens text = test::Tokens(1024);
  std::vector<uint32_t> index = std::vector<uint32_t>(IndexView::WordsFor(512));
  std::array<Cursor, 2 + kMaxDraftTokens> trail = {};
  std::vector<ForecastSet> forecasts = std::vector<ForecastSet>(kForecastSets);
};

void AddRandomRow(test::RandomText& random, const test::Tokens& text, const SourceView& corpus,
                  Work& work) {
  const auto length = static_cast<int32_t>(text.size());
  work.rows.push_back(
      {.length = length,
       .output_begin = random.Between(0, length),
       .payload_begin = static_cast<int32_t>(work.payload.size()),
       .mask_count = random.Between(0, 1),
       .mask_words = 1,
       .draft_begin = static_cast<int32_t>(work.drafts.size()),
       .max_draft = random.Between(1, random.OneIn(10) ? kMaxDraftTokens : 24),
       .max_depth = random.OneIn(4) ? random.Between(1, 5) : kMaxDraftTokens,
       .index = IndexKind::kBlend,
       .method = random.OneIn(10) ? Method::kNone : Method::kBlend,
       .blend = {
           .corpus = random.OneIn(4) ? SourceView{} : corpus,
           .tag = kDocumentTag + 1,
           .resume = 0,
           .min_probability = random.OneIn(4) ? static_cast<uint32_t>(random.Between(1, 9000)) : 0,
           .max_token = INT32_MAX,
           .tree = random.OneIn(2)}});
  work.payload.insert(work.payload.end(), text.begin(), text.end());
  work.payload.push_back(random.Between(0, INT32_MAX));
  work.drafts.resize(work.drafts.size() + work.rows.back().max_draft);
  work.nodes.resize(work.drafts.size());
  work.outcomes.emplace_back();
}

// For the last row. They follow places in its text, and predict positions near its end.
void AddRandomForecasts(test::RandomText& random, const test::Tokens& text, int vocab, Work& work) {
  Row& row = work.rows.back();
  row.blend.forecasts = {.begin = static_cast<int32_t>(work.payload.size()) - row.payload_begin,
                         .count = static_cast<int16_t>(random.Between(1, 60)),
                         .clear = random.OneIn(2),
                         .length = row.length,
                         .agreement = {200, 250, 150, 170}};
  for (int i = 0; i < row.blend.forecasts.count; ++i) {
    const auto context = std::span(text).first(random.Between(kForecastContext, row.length));
    const Forecast forecast =
        test::RandomForecast(random, context, row.length + random.Between(-2, 6), 2 * vocab);
    const auto* const words = reinterpret_cast<const Token*>(&forecast);
    work.payload.insert(work.payload.end(), words, words + sizeof(forecast) / sizeof(Token));
  }
}

// For the last row. Its chain may have begun before the text's end, and may leave the text there.
void AddRandomHead(test::RandomText& random, const test::Tokens& text, int vocab, Work& work) {
  Row& row = work.rows.back();
  row.blend.head = {
      .begin = static_cast<int32_t>(work.payload.size()) - row.payload_begin,
      .count = random.Between(1, random.OneIn(4) ? kMostHeadForecasts : 6),
      .position = row.length - random.Between(0, 2),
      .agreements = {{160, 230, 130, 170, 40}, {140, 220, 120, 160, 9}, {60, 120, 50, 150, 3}}};
  HeadForecast forecast = {};
  for (int i = 0; i < row.blend.head.count; ++i) {
    forecast.after = forecast.followers[0].token();
    std::ranges::copy(test::RandomForecast(random, text, 0, vocab).followers, forecast.followers);
    const auto* const words = reinterpret_cast<const Token*>(&forecast);
    work.payload.insert(work.payload.end(), words, words + sizeof(forecast) / sizeof(Token));
  }
}

Cursor RandomCursor(test::RandomText& random, const Row& row) {
  Cursor cursor = {};
  for (Anchor& anchor : cursor.anchors) {
    const int source = random.Between(0, 1);
    const int end = source == kOwn ? row.length : static_cast<int>(row.blend.corpus.end);
    anchor = {static_cast<Position>(random.Between(0, end)),
              std::max(0, row.length - random.Between(1, 12)), 3, static_cast<uint16_t>(source)};
  }
  return cursor;
}

std::string BytesOf(const auto& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

// Random rows in two copies. The back end runs the first, and a test runs the other in another way.
class TwinRows {
 public:
  TwinRows(test::RandomText& random, Backend& backend, int rows) {
    const int vocab = random.OneIn(2) ? 5 : 60;
    const test::Tokens shared = random.Next({}, 40 * kLineTokens, vocab);
    ring_ = test::EmptyRing(backend, {&HostMemory(), &MemoryBudget::Unlimited()}, 30);
    for (auto at = shared.begin(); at != shared.end(); at += kLineTokens) {
      Line line = {.tag = static_cast<Tag>(random.Between(0, 4))};
      std::copy_n(at, kLineTokens, line.tokens);
      if (random.OneIn(4)) line.tokens[0] = kSeparator;
      const Feed feeds[] = {ring_->MakeFeed(line)};
      for (int job = 0; job < kInsertJobs; ++job) FeedOnCpu(feeds, job);
    }
    counts_ = CountFollowers(random.Next(shared, 8000, vocab), 512).value();
    for (int i = 0; i < rows; ++i) {
      const test::Tokens text = random.Next(shared, random.Between(1, 600), vocab);
      AddRandomRow(random, text, ring_->view(), works_[0]);
      if (text.size() >= kForecastContext && random.OneIn(2)) {
        AddRandomForecasts(random, text, vocab, works_[0]);
      }
      if (text.size() >= kForecastContext && random.OneIn(2)) {
        AddRandomHead(random, text, vocab, works_[0]);
      }
      Row& row = works_[0].rows.back();
      if (row.blend.corpus.size() > 0 && !random.OneIn(3)) row.blend.counts = {counts_.data(), 512};
      memories_[0].emplace_back().trail[0] = RandomCursor(random, row);
    }
    works_[1] = works_[0];
    memories_[1] = memories_[0];
    for (const int side : {0, 1}) {
      for (int i = 0; i < rows; ++i) {
        Row& row = works_[side].rows[i];
        row.text = memories_[side][i].text.data();
        row.blend.index = {memories_[side][i].index.data(), 512 / kBucketSlots};
        row.blend.trail = memories_[side][i].trail.data();
        if (row.blend.forecasts.count > 0)
          row.blend.forecasts.sets = memories_[side][i].forecasts.data();
      }
    }
    EXPECT_OK(backend.Run(std::array{&works_[0]}, [] {}));
  }

  void ExpectTheSameOn(Backend& backend) {
    EXPECT_OK(backend.Run(std::array{&works_[1]}, [] {}));
    ExpectTheSame();
  }

  // The GPU's code, with its threads in a random order.
  void ExpectTheSameOnABlock(std::mt19937& order) {
    using Block = test::SimulatedBlock<6>;
    const auto state = std::make_unique<TeamState<Block>>();
    for (size_t i = 0; i < memories_[1].size(); ++i) {
      std::memset(static_cast<void*>(state.get()), 0xa5, sizeof(TeamState<Block>));
      EXPECT_TRUE(Block::Run(order, [&] {
        RunRow<Block>(works_[1].view(), works_[1].rows[i],
                      PlainScorer<Block::Lanes>{DefaultWeights()}, *state, works_[1].outcomes[i]);
      }));
    }
    ExpectTheSame();
  }

 private:
  void ExpectTheSame() const {
    for (size_t i = 0; i < memories_[1].size(); ++i) {
      ASSERT_TRUE(BytesOf(memories_[0][i].forecasts) == BytesOf(memories_[1][i].forecasts));
      ASSERT_EQ(BytesOf(memories_[0][i].trail), BytesOf(memories_[1][i].trail));
    }
    ASSERT_EQ(works_[0].drafts, works_[1].drafts);
    ASSERT_EQ(BytesOf(works_[0].nodes), BytesOf(works_[1].nodes));
    ASSERT_EQ(BytesOf(works_[0].outcomes), BytesOf(works_[1].outcomes));
  }

  std::unique_ptr<CorpusRing> ring_;
  std::vector<CountSet> counts_;
  Work works_[2];
  std::vector<RowMemory> memories_[2];
};

// Few rows get helpers, and many are interleaved.
TEST(CpuStepTest, ManyThreadsGiveTheSameAsOne) {
  test::RandomText random(22);
  const auto one = MakeCpuBackend();
  const auto many = MakeCpuBackend(DefaultWeights(), /*threads=*/6);
  for (int round = 0; round < 120; ++round) {
    TwinRows(random, *one, random.Between(1, random.OneIn(4) ? 30 : 3)).ExpectTheSameOn(*many);
  }
}

TEST(CpuStepTest, BlockOfThreadsGivesTheSameInAnyOrder) {
  if (!test::kCanSimulateBlocks) GTEST_SKIP() << "a sanitizer is on";
  test::RandomText random(23);
  std::mt19937 order(24);
  const auto backend = MakeCpuBackend();
  for (int round = 0; round < 20; ++round) {
    TwinRows(random, *backend, random.Between(1, 12)).ExpectTheSameOnABlock(order);
  }
}

}  // namespace
}  // namespace draftd::blend
