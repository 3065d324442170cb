// The CPU's fast paths for blend, against the code that the GPU runs and a network of plain loops.
#include "kernels/backend/cpu_backend.h"
#include "kernels/blend/corpus_ring.h"
#include "kernels/blend/step.h"
#include "kernels/blend/step_cpu.h"
#include "tests/support/backend_test.h"
#include "tests/support/kernel_test.h"
#include "tests/support/random_text.h"

namespace draftd::blend {
namespace {

struct PlainScorer {
  int32_t Logit(const Inputs& inputs, int option) const {
    uint8_t activations[kFirstUnits];
    for (int unit = 0; unit < kFirstUnits; ++unit) {
      int32_t sum = weights.first.bias[unit];
      for (int i = 0; i < kInputs; ++i) {
        sum += weights.first.weights[unit][i] *
               (i < kOptionInputs ? inputs.options[option][i] : inputs.query[i - kOptionInputs]);
      }
      activations[unit] = UnitActivation(sum, weights.first.gain[unit]);
    }
    int32_t logit = 0;
    for (int unit = 0; unit < kSecondUnits; ++unit) {
      int32_t sum = weights.second.bias[unit];
      for (int i = 0; i < kFirstUnits; ++i) sum += weights.second.weights[unit][i] * activations[i];
      logit += UnitOutput(sum, weights.second.gain[unit]);
    }
    return logit;
  }

  void Score(const QueryState& query, int32_t* logits) const {
    for (int i = 0; i < kOptions; ++i) logits[i] = Logit(query.inputs, i);
  }

  const Weights& weights;
};

TEST(CpuScorerTest, EverySetOfInstructionsGivesThePlainLogits) {
  test::RandomText random(21);
  Weights weights = DefaultWeights();
  // The extremes are where a product of bytes would saturate.
  for (int i = 0; i < kInputs; ++i) {
    weights.first.weights[0][i] = INT8_MAX;
    weights.first.weights[1][i] = INT8_MIN;
  }
  for (const Instructions instructions : SupportedInstructions()) {
    const auto scorer = CpuScorer::Create(weights, instructions);
    for (int round = 0; round < 200; ++round) {
      Inputs inputs;
      for (uint8_t& byte : std::span(reinterpret_cast<uint8_t*>(&inputs), sizeof(inputs))) {
        byte = round == 0 ? 255 : random.Between(0, 255) * random.Between(0, 1);
      }
      const int candidates = random.Between(0, kCandidates);
      int32_t logits[kOptions];
      scorer->Score(inputs, candidates, logits);
      for (int i = 0; i < kOptions; ++i) {
        if (!IsOption(i, candidates)) continue;
        ASSERT_EQ(logits[i], PlainScorer{weights}.Logit(inputs, i))
            << static_cast<int>(instructions);
      }
    }
  }
}

// The memory behind a row that has nothing stored yet.
struct RowMemory {
  test::Tokens text = test::Tokens(1024);
  std::vector<uint32_t> index = std::vector<uint32_t>(IndexView::WordsFor(512));
  std::array<Cursor, 13> trail = {};
};

void AddRandomRow(test::RandomText& random, const test::Tokens& text, const SourceView& corpus,
                  Work& work) {
  const auto length = static_cast<int32_t>(text.size());
  work.rows.push_back({.length = length,
                       .output_begin = random.Between(0, length),
                       .payload_begin = static_cast<int32_t>(work.payload.size()),
                       .mask_count = random.Between(0, 1),
                       .mask_words = 1,
                       .draft_begin = static_cast<int32_t>(work.drafts.size()),
                       .max_draft = random.Between(1, 12),
                       .index = IndexKind::kBlend,
                       .method = random.OneIn(10) ? Method::kNone : Method::kBlend,
                       .blend = {.corpus = random.OneIn(4) ? SourceView{} : corpus,
                                 .tag = kDocumentTag + 1,
                                 .resume = 0,
                                 .max_token = INT32_MAX,
                                 .tree = random.OneIn(2)}});
  work.payload.insert(work.payload.end(), text.begin(), text.end());
  work.payload.push_back(random.Between(0, INT32_MAX));
  work.drafts.resize(work.drafts.size() + work.rows.back().max_draft);
  work.nodes.resize(work.drafts.size());
  work.outcomes.emplace_back();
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

TEST(CpuStepTest, InterleavedRowsOnManyThreadsEqualTheSharedAlgorithm) {
  test::RandomText random(22);
  const auto backend = MakeCpuBackend(DefaultWeights(), /*threads=*/3);
  MemoryBudget budget(1 << 20);
  for (int round = 0; round < 40; ++round) {
    const int vocab = round % 2 == 0 ? 5 : 60;
    const test::Tokens shared = random.Next({}, 40 * kLineTokens, vocab);
    const auto ring = test::EmptyRing(*backend, {&HostMemory(), &budget}, 30);
    for (auto at = shared.begin(); at != shared.end(); at += kLineTokens) {
      Line line = {.tag = static_cast<Tag>(random.Between(0, 4))};
      std::copy_n(at, kLineTokens, line.tokens);
      if (random.OneIn(4)) line.tokens[0] = kSeparator;
      const Feed feeds[] = {ring->MakeFeed(line)};
      for (int job = 0; job < kInsertJobs; ++job) FeedOnCpu(feeds, job);
    }
    Work works[2];
    std::vector<RowMemory> memories[2];
    for (int i = random.Between(1, 30); i > 0; --i) {
      AddRandomRow(random, random.Next(shared, random.Between(1, 600), vocab), ring->view(),
                   works[0]);
      memories[0].emplace_back().trail[0] = RandomCursor(random, works[0].rows.back());
    }
    works[1] = works[0];
    memories[1] = memories[0];
    for (const int side : {0, 1}) {
      for (size_t i = 0; i < memories[side].size(); ++i) {
        Row& row = works[side].rows[i];
        row.text = memories[side][i].text.data();
        row.blend.index = {memories[side][i].index.data(), 512 / kBucketSlots};
        row.blend.trail = memories[side][i].trail.data();
      }
    }
    ASSERT_OK(backend->Run(std::array{&works[0]}, [] {}));
    const auto state = std::make_unique<StepState>();
    for (size_t i = 0; i < memories[1].size(); ++i) {
      RowStep<SoloTeam>(works[1].view(), works[1].rows[i], works[1].outcomes[i], *state)
          .Run(PlainScorer{DefaultWeights()});
      ASSERT_EQ(BytesOf(memories[0][i].trail), BytesOf(memories[1][i].trail));
    }
    ASSERT_EQ(works[0].drafts, works[1].drafts);
    ASSERT_EQ(BytesOf(works[0].nodes), BytesOf(works[1].nodes));
    ASSERT_EQ(BytesOf(works[0].outcomes), BytesOf(works[1].outcomes));
  }
}

}  // namespace
}  // namespace draftd::blend
