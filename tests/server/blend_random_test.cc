// Seeded random steps under blend. The back end under test must give the CPU's bits, and every
// draft must keep the protocol's promises.
#include <future>
#include <map>
#include <set>

#include "kernels/backend/cpu_backend.h"
#include "tests/support/coordinator_test.h"
#include "tests/support/random_pass.h"

namespace draftd::test {
namespace {

constexpr RequestId kBlendIds = 10;
constexpr int kVocab = 60;
// The two corpora's requests use tokens apart, so a leak from one to the other would show.
constexpr int kCorpora = 2;

struct Sequence {
  int corpus = 0;
  bool tree = false;
  Token banned = 0;
  Tokens history;
  Tokens last_draft;
};

class Workload {
 public:
  explicit Workload(uint32_t seed) : random(seed), shared_(random.Next({}, 300, kVocab)) {}

  StepBuilder NextStep() {
    StepBuilder step;
    drafted.clear();
    for (RequestId id = 0; id < kBlendIds; ++id) {
      if (!sequences.contains(id) && random.OneIn(8)) OpenSequence(id, step);
    }
    for (RequestId id = 0; id < kBlendIds; ++id) {
      const RequestId parent = random.Between(0, kBlendIds - 1);
      if (sequences.contains(id) || !sequences.contains(parent) || !random.OneIn(4)) continue;
      sequences[id] = sequences[parent];
      step.Fork(id, parent);
    }
    for (auto& [id, sequence] : sequences) Advance(id, sequence, step);
    return step;
  }

  RandomText random;
  std::map<RequestId, Sequence> sequences;
  std::vector<RequestId> drafted;

 private:
  Tokens Text(const Sequence& sequence, int count) {
    Tokens tokens = random.Next(shared_, count, kVocab);
    for (Token& token : tokens) token += sequence.corpus * kVocab;
    return tokens;
  }

  void OpenSequence(RequestId id, StepBuilder& step) {
    Sequence& sequence =
        sequences[id] = {.corpus = random.Between(0, kCorpora - 1), .tree = random.OneIn(2)};
    sequence.banned = Text(sequence, 1)[0];
    sequence.history = Text(sequence, random.Between(0, random.OneIn(4) ? 3000 : 50));
    step.Open({.id = id,
               .tokens = sequence.history,
               .options = {.tree = sequence.tree, .draft_cost = random.OneIn(3) ? 0.03F : 0},
               .hint = Text(sequence, random.OneIn(4) ? 40 : 0),
               .banned_tokens = {&sequence.banned, 1},
               .corpus = {std::to_string(sequence.corpus)},
               .publish = static_cast<Publish>(random.Between(0, 2))});
  }

  void Advance(RequestId id, Sequence& sequence, StepBuilder& step) {
    Tokens& history = sequence.history;
    if (random.OneIn(40)) {
      history.resize(history.size() - std::min<size_t>(history.size(), random.Between(0, 50)));
      step.Truncate(id, static_cast<int32_t>(history.size()));
    }
    Tokens tokens = sequence.last_draft;
    tokens.resize(random.Between(0, static_cast<int>(tokens.size())));
    const Tokens more = Text(sequence, random.Between(0, random.OneIn(10) ? 120 : 2));
    tokens.insert(tokens.end(), more.begin(), more.end());
    step.Append(id, static_cast<int32_t>(history.size()), tokens);
    if (id % 3 != 0 && !history.empty() && !random.OneIn(6)) {
      step.Forecast(id, OwnedPass::Random(random, static_cast<int32_t>(history.size()), tokens,
                                          sequence.corpus * kVocab, kVocab));
    }
    history.insert(history.end(), tokens.begin(), tokens.end());
    if (id % 2 != 0 && !history.empty() && !random.OneIn(6)) {
      step.HeadForecast(id, OwnedPass::RandomOfHead(random, static_cast<int32_t>(history.size()),
                                                    sequence.corpus * kVocab, kVocab));
    }
    if (random.OneIn(8)) return;
    step.Draft(id, {.max_draft = random.Between(0, random.OneIn(20) ? kMaxDraftTokens : 12),
                    .provisional = Text(sequence, random.OneIn(8) ? 2 : 0)});
    drafted.push_back(id);
  }

  Tokens shared_;
};

void CheckDraft(const Sequence& sequence, const StepOutput& output, size_t begin, int32_t count) {
  std::set<std::pair<int32_t, Token>> edges;
  std::vector<float> children(count + 1);
  for (int32_t i = 0; i < count; ++i) {
    const Token token = output.tokens[begin + i];
    const int32_t parent = output.parents[begin + i];
    const float probability = output.probabilities[begin + i];
    ASSERT_TRUE(token >= 0 && token / kVocab == sequence.corpus && token != sequence.banned);
    ASSERT_TRUE(sequence.tree ? -1 <= parent && parent < i : parent == i - 1);
    ASSERT_TRUE(edges.emplace(parent, token).second);
    ASSERT_LE(probability, i == 0 ? 1 : output.probabilities[begin + i - 1]);
    ASSERT_LE(children[parent + 1] += probability,
              parent < 0 ? 1 : output.probabilities[begin + parent]);
  }
}

using BlendRandomTest = CoordinatorTest;

TEST_P(BlendRandomTest, GivesTheBitsOfASecondCoordinatorOnTheCpu) {
  options_.limits.corpus_bytes = 96 << 10;  // It grows several times, and wraps round many.
  const auto twin = Coordinator::Create(MakeCpuBackend(), options_).value();
  Workload workload(21);
  int from_corpus = 0;
  int64_t from_forecasts = 0;
  int64_t of_heads = 0;
  for (int number = 0; number < 800; ++number) {
    SCOPED_TRACE(number);
    StepBuilder builder = workload.NextStep();
    const RequestId closed = workload.random.Between(0, 8 * kBlendIds);
    if (workload.sequences.contains(closed)) builder.Close(closed);
    StepInput step = builder.Build(kClient);
    step.wait = true;
    if (workload.random.OneIn(4)) step.drafts.token_budget = workload.random.Between(0, 40);
    if (workload.random.OneIn(6)) step.drafts.threshold = workload.random.Between(0, 40);

    const StepOutput output = Send(step);
    StepOutput expected;
    ASSERT_OK(twin->Step(step, expected));
    ASSERT_THAT(output.errors, ::testing::IsEmpty());
    ASSERT_EQ(output.counts, expected.counts);
    ASSERT_EQ(output.tokens, expected.tokens);
    ASSERT_EQ(output.parents, expected.parents);
    ASSERT_EQ(output.probabilities, expected.probabilities);
    ASSERT_EQ(output.match_lengths, expected.match_lengths);
    ASSERT_EQ(output.sources, expected.sources);

    for (size_t row = 0, begin = 0; row < workload.drafted.size(); begin += output.counts[row++]) {
      Sequence& sequence = workload.sequences[workload.drafted[row]];
      ASSERT_NO_FATAL_FAILURE(CheckDraft(sequence, output, begin, output.counts[row]));
      sequence.last_draft = DraftAt(output, row);
      from_corpus += output.sources[row] == Source::kCorpus ? 1 : 0;
    }
    from_forecasts += output.forecasts.drafted_tokens;
    of_heads += output.forecasts.kept_of_heads;
    workload.sequences.erase(closed);
  }
  EXPECT_GT(from_forecasts, 200);
  EXPECT_GT(of_heads, 200);
  EXPECT_GT(from_corpus, 200);
  EXPECT_EQ(coordinator().corpora().List()[0].tokens, (96 << 10) / kCorpusBytesPerToken);
}

// Each step fills a batch, so on a GPU one is launched while another runs.
TEST_P(BlendRandomTest, LargeStepsOfSeveralClientsAtOnceGiveWhatEachWouldAlone) {
  static constexpr RequestId kRows = 300;
  const auto play = [](Coordinator& coordinator, uint32_t client) {
    RandomText random(client);
    const Tokens shared = random.Next({}, 50, kVocab);
    std::vector<std::pair<Tokens, std::vector<float>>> drafts;
    std::vector<StepBuilder> steps(12);
    for (RequestId id = 0; id < kRows; ++id) {
      steps[0].Open({.id = id, .tokens = random.Next(shared, 40, kVocab)});
      for (int32_t length = 40; StepBuilder & step : steps) {
        step.Append(id, length++, random.Next(shared, 1, kVocab)).Draft(id, {8});
      }
    }
    for (const StepBuilder& step : steps) {
      StepOutput output;
      EXPECT_OK(coordinator.Step(step.Build(std::to_string(client)), output));
      EXPECT_GT(output.tokens.size(), kRows);
      drafts.emplace_back(output.tokens, output.probabilities);
    }
    return drafts;
  };
  std::vector<std::future<decltype(play(coordinator(), 0))>> clients(4);
  for (uint32_t i = 0; i < clients.size(); ++i) {
    clients[i] = std::async(std::launch::async, play, std::ref(coordinator()), i);
  }
  const auto twin = Coordinator::Create(MakeCpuBackend(), {}).value();
  for (uint32_t i = 0; i < clients.size(); ++i) EXPECT_TRUE(clients[i].get() == play(*twin, i));
}

ON_EVERY_BACKEND(BlendRandomTest);

}  // namespace
}  // namespace draftd::test
