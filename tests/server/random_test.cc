// Seeded random steps against a plain model of the protocol and the brute-force rules.
#include <map>

#include "tests/support/coordinator_test.h"
#include "tests/support/random_text.h"
#include "tests/support/reference.h"

namespace draftd::test {
namespace {

// Few ids, so that they are closed and used again.
constexpr RequestId kIds = 12;

struct ModelRequest {
  DraftOptions options;
  int vocab = 0;
  Tokens hint;
  Tokens forbidden;
  Tokens history;
  int prompt_length = 0;

  int length() const { return static_cast<int>(history.size()); }
};

struct Expectation {
  ReferenceDraft draft;
  Source source = Source::kNone;
  int provisional = 0;
};

// Makes random steps, and applies each to its own copy of the requests.
class Model {
 public:
  explicit Model(uint32_t seed) : random_(seed) {}

  StepBuilder NextStep(std::vector<Expectation>& expected) {
    StepBuilder step;
    for (RequestId id = 0; id < kIds; ++id) {
      if (random_.OneIn(requests.contains(id) ? 200 : 10)) OpenRequest(id, step);
    }
    for (RequestId id = 0; id < kIds; ++id) {
      const RequestId parent = random_.Between(0, kIds - 1);
      if (requests.contains(id) || !requests.contains(parent) || !random_.OneIn(6)) continue;
      requests[id] = requests[parent];
      step.Fork(id, parent);
    }
    for (auto& [id, request] : requests) {
      if (random_.OneIn(30)) Truncate(id, request, step);
      if (!random_.OneIn(5)) Append(id, request, step);
      if (!random_.OneIn(5)) expected.push_back(Draft(id, request, step));
    }
    for (RequestId id = 0; id < kIds; ++id) {
      if (random_.OneIn(60) && requests.erase(id) > 0) step.Close(id);
    }
    return step;
  }

  RandomText& random() { return random_; }

  std::map<RequestId, ModelRequest> requests;

 private:
  void OpenRequest(RequestId id, StepBuilder& step) {
    ModelRequest& request = requests[id] = {};
    DraftOptions& options = request.options;
    options.policy = random_.OneIn(2) ? PolicyId::kNgram : PolicyId::kAutomaton;
    options.min_ngram = random_.Between(1, 3);
    options.max_ngram = random_.OneIn(2) ? 0 : random_.Between(options.min_ngram, 12);
    options.split_prompt = options.policy == PolicyId::kNgram && random_.OneIn(3);
    request.vocab = std::array{2, 5, 40, 3000}[random_.Between(0, 3)];
    request.history =
        random_.Next({}, random_.Between(0, random_.OneIn(5) ? 3000 : 60), request.vocab);
    request.prompt_length = random_.Between(0, request.length());
    if (random_.OneIn(4)) request.hint = random_.Next(request.history, 50, request.vocab);
    if (random_.OneIn(4)) {
      request.forbidden = random_.Next({}, 1 + request.vocab / 10, request.vocab);
    }
    const size_t stop_count = request.forbidden.size() / 2;
    step.Open({.id = id,
               .tokens = request.history,
               .output_length = request.length() - request.prompt_length,
               .options = options,
               .vocab_size = request.vocab,
               .hint = request.hint,
               .stop_tokens = std::span(request.forbidden).first(stop_count),
               .banned_tokens = std::span(request.forbidden).subspan(stop_count),
               .replace = true});
  }

  void Truncate(RequestId id, ModelRequest& request, StepBuilder& step) {
    request.history.resize(std::max(0, request.length() - random_.Between(0, 40)));
    request.prompt_length = std::min(request.prompt_length, request.length());
    step.Truncate(id, request.length());
  }

  void Append(RequestId id, ModelRequest& request, StepBuilder& step) {
    const int offset = std::max(0, request.length() - (random_.OneIn(5) ? 3 : 0));
    const Tokens tokens = random_.Next(
        request.history, random_.Between(0, random_.OneIn(40) ? 1200 : 8), request.vocab);
    request.history.insert(request.history.end(), tokens.begin(), tokens.end());
    step.Append(id, offset, std::span(request.history).subspan(offset));
  }

  Expectation Draft(RequestId id, const ModelRequest& request, StepBuilder& step) {
    const int provisional_count = random_.OneIn(5) ? random_.Between(1, 3) : 0;
    const Tokens provisional = random_.Next(request.history, provisional_count, request.vocab);
    const int max_draft = random_.Between(0, random_.OneIn(10) ? kMaxDraftTokens : 9);
    const int tokens_left = random_.OneIn(5) ? random_.Between(0, 6) : 1000;
    step.Draft(id, {max_draft, tokens_left, provisional});

    const DraftOptions& options = request.options;
    const auto seam = request.history.begin() + request.prompt_length;
    ReferenceQuery query = {.hint = request.hint,
                            .prompt = {request.history.begin(), seam},
                            .output = {seam, request.history.end()},
                            .min_ngram = options.min_ngram,
                            .max_draft = std::min(max_draft, tokens_left - 1) - provisional_count,
                            .split_prompt = options.split_prompt,
                            .forbidden = request.forbidden};
    query.output.insert(query.output.end(), provisional.begin(), provisional.end());
    if (options.policy == PolicyId::kNgram || provisional_count > 0) {
      query.max_ngram = kMaxMatchLength;
    }
    if (options.max_ngram != 0) query.max_ngram = options.max_ngram;

    Expectation expected = {DraftByBruteForce(query), Source::kOutput, provisional_count};
    if (expected.draft.position < request.prompt_length) expected.source = Source::kPrompt;
    if (expected.draft.position < 0) expected.source = Source::kHint;
    if (expected.draft.match_length == 0) expected.source = Source::kNone;
    return expected;
  }

  RandomText random_;
};

void ExpectThreshold(int threshold, std::vector<Expectation>& expected) {
  std::vector<int> tokens;
  for (const Expectation& row : expected) {
    tokens.push_back(1 + static_cast<int>(row.draft.tokens.size()));
    threshold -= row.provisional;
  }
  tokens = ApplyThreshold(tokens, threshold);
  for (size_t row = 0; row < expected.size(); ++row) {
    expected[row].draft.tokens.resize(tokens[row] - 1);
  }
}

using RandomTest = CoordinatorTest;

TEST_P(RandomTest, AgreesWithTheModel) {
  for (uint32_t seed = 1; seed <= 6; ++seed) {
    Model model(seed);
    const std::string client = std::to_string(seed);
    for (int number = 0; number < 400; ++number) {
      SCOPED_TRACE(::testing::Message() << "seed " << seed << ", step " << number);
      std::vector<Expectation> expected;
      const StepBuilder builder = model.NextStep(expected);
      StepInput step = builder.Build(client);
      // Steps that do not wait let truncations, forks and closes meet builds that are under way.
      step.wait = model.random().OneIn(3);
      if (step.wait && model.random().OneIn(2)) {
        step.drafts.threshold = model.random().Between(0, 40);
        ExpectThreshold(step.drafts.threshold.value_or(0), expected);
      }

      const StepOutput output = Send(step);
      ASSERT_THAT(output.errors, ::testing::IsEmpty());
      for (size_t row = 0; row < expected.size(); ++row) {
        if (!step.wait && output.sources[row] == Source::kNotReady) {
          expected[row] = {{}, Source::kNotReady};
        }
        ASSERT_EQ(DraftAt(output, row), expected[row].draft.tokens) << "row " << row;
        ASSERT_EQ(output.match_lengths[row], expected[row].draft.match_length) << "row " << row;
        ASSERT_EQ(output.sources[row], expected[row].source) << "row " << row;
      }
    }
    for (const auto& [id, request] : model.requests) {
      EXPECT_EQ(coordinator().ReadHistory(client, id).value(), request.history);
    }
  }
}

ON_EVERY_BACKEND(RandomTest);

}  // namespace
}  // namespace draftd::test
