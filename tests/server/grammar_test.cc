// Requests with grammars, against languages that are written out by hand.
#include <functional>
#include <map>
#include <numeric>

#include "absl/strings/str_join.h"
#include "kernels/backend/cpu_backend.h"
#include "tests/support/coordinator_test.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Token 0 ends an output, and token 1 has no text.
const std::vector<std::string> kTexts = {"",   "",   "a",  "b",  "c",  "(",   ")",   "ab", "bc",
                                         "()", "))", "(a", "c)", "aa", "abc", "(ab", "ca", ")("};
constexpr Token kA = 2;
constexpr Token kB = 3;
constexpr Token kC = 4;
constexpr Token kOpen = 5;
constexpr Token kAbc = 14;
const auto kSize = static_cast<int32_t>(kTexts.size());

enum class Verdict { kIllegal, kUnfinished, kComplete };

struct Language {
  GrammarKind kind;
  std::string source;
  std::function<Verdict(const std::string&)> judge;
};

Verdict JudgeWords(const std::string& text) {
  for (const std::string word : {"abcabca()", "abcb()", "c()"}) {
    if (text == word) return Verdict::kComplete;
    if (word.starts_with(text)) return Verdict::kUnfinished;
    if (text.starts_with(word)) return JudgeWords(text.substr(word.size()));
  }
  return Verdict::kIllegal;
}

Verdict JudgeNested(const std::string& text) {
  int depth = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string next = text.substr(at, 4);
    if (depth == 0 && at > 0) return Verdict::kIllegal;
    const bool closes = depth > 0 && next[0] == ')';
    if (!closes && !std::string("(abc").starts_with(next)) return Verdict::kIllegal;
    depth += closes ? -1 : 1;
    at += closes ? 1 : 4;
  }
  return depth == 0 && !text.empty() ? Verdict::kComplete : Verdict::kUnfinished;
}

// The first has a byte table. The second is recursive, so it has none.
const Language kWords = {GrammarKind::kRegex, R"x(((abcabca|abcb|c)\(\))+)x", JudgeWords};
const Language kNested = {GrammarKind::kEbnf, R"x(root ::= node
 node ::= "(abc" node* ")")x",
                          JudgeNested};

// The mask of what may follow `output`, which is 0 if that is not legal itself.
uint32_t BruteForceMask(const Language& language, const Tokens& start_after, const Tokens& output) {
  const auto start =
      std::search(output.begin(), output.end(), start_after.begin(), start_after.end());
  if (start == output.end() && !start_after.empty()) return (1U << kSize) - 1;
  std::string text;
  for (const Token token : std::span(start + std::ssize(start_after), output.end())) {
    if (kTexts[token].empty()) return 0;
    text += kTexts[token];
  }
  uint32_t mask = language.judge(text) == Verdict::kComplete ? 1 : 0;
  for (Token token = kA; token < kSize; ++token) {
    if (language.judge(text + kTexts[token]) != Verdict::kIllegal) mask |= 1U << token;
  }
  return mask;
}

class GrammarTest : public CoordinatorTest {
 protected:
  GrammarTest() {
    for (const std::string& text : kTexts) lengths_.push_back(static_cast<int32_t>(text.size()));
    options_.clock = [this] { return now_; };
  }

  Open With(RequestId id, GrammarKind kind, const std::string& source, const Tokens& prompt) {
    return {.id = id,
            .tokens = prompt,
            .replace = true,
            .grammar = GrammarSpec{kind, sources_.emplace_back(source), {}, "letters"},
            .vocabulary = VocabularySpec{"letters", {}, kSize, lengths_, text_, ends_}};
  }

  // Opens a request, and drafts for it.
  StepOutput Try(GrammarKind kind, const std::string& source, const Tokens& prompt = {kC}) {
    return Apply(StepBuilder().Open(With(1, kind, source, prompt)).Draft(1, {4}));
  }

  static absl::Status GrammarError(const StepOutput& output) {
    return output.grammar_errors.empty() ? absl::OkStatus() : output.grammar_errors[0].status;
  }

  // What the test knows of a request.
  struct Model {
    const Language* language;
    Tokens start_after;
    Tokens output;
    uint32_t MaskAfter(const Tokens& path) const {
      Tokens text = output;
      text.insert(text.end(), path.begin(), path.end());
      return BruteForceMask(*language, start_after, text);
    }
  };
  static constexpr int32_t kPromptLength = 60;

  void Change(RandomText& random, std::map<RequestId, Model>& models, StepBuilder& step);
  // Returns the number of tokens in the draft.
  static int CheckRow(const Model& model, const Tokens& provisional, const StepOutput& output,
                      size_t row);

  std::chrono::steady_clock::time_point now_;
  std::vector<int32_t> lengths_;
  const std::string text_ = absl::StrJoin(kTexts, "");
  const Tokens ends_ = {0};
  const Tokens start_after_ = {kC, kC};
  std::deque<std::string> sources_;
};

void GrammarTest::Change(RandomText& random, std::map<RequestId, Model>& models,
                         StepBuilder& step) {
  const RequestId id = random.Between(0, 5);
  if (!models.contains(id) && !models.empty() && random.OneIn(2)) {
    step.Fork(id, models.begin()->first);
    models[id] = models.begin()->second;
    return;
  }
  if (!models.contains(id)) {
    Model& model = models[id] = {random.OneIn(2) ? &kWords : &kNested};
    const Tokens prompt = random.Next({}, kPromptLength, kSize);
    Open open = With(id, model.language->kind, model.language->source, prompt);
    if (random.OneIn(3)) open.grammar->start_after = start_after_, model.start_after = start_after_;
    open.options.policy = static_cast<PolicyId>(std::min(3, random.Between(1, 6)));
    if (open.options.policy == PolicyId::kBlend) {
      open.options.tree = random.OneIn(2);
      open.corpus.name = "shared";
      open.publish = Publish::kClose;
    }
    step.Open(open);
    return;
  }
  Model& model = models[id];
  if (random.OneIn(12)) {
    step.Close(id);
    models.erase(id);
    return;
  }
  if (random.OneIn(6) || model.MaskAfter({}) == 0) {
    model.output.resize(random.Between(0, static_cast<int>(model.output.size())));
    step.Truncate(id, kPromptLength + static_cast<int32_t>(model.output.size()));
  }
  Tokens added;
  for (int tries = 0; tries < 30 && added.size() < 5; ++tries) {
    const Token token = random.OneIn(6) ? kC : random.Between(0, kSize - 1);
    if ((model.MaskAfter(added) >> token & 1) != 0 || random.OneIn(200)) added.push_back(token);
  }
  step.Append(id, kPromptLength + static_cast<int32_t>(model.output.size()), added);
  model.output.insert(model.output.end(), added.begin(), added.end());
}

int GrammarTest::CheckRow(const Model& model, const Tokens& provisional, const StepOutput& output,
                          size_t row) {
  if (output.mask_counts[row] == 0) {
    EXPECT_EQ(model.MaskAfter({}), 0) << "a legal output got no masks";
    return 0;
  }
  const auto first = std::reduce(output.counts.begin(), output.counts.begin() + row);
  const Tokens draft = DraftAt(output, row);
  std::vector<Tokens> paths = {{}};
  if (!provisional.empty()) paths.push_back(provisional);
  for (size_t i = 0; i < draft.size(); ++i) {
    const int32_t parent = output.parents.at(first + i);
    Tokens path = paths.at(provisional.size() + 1 + parent);
    EXPECT_NE(model.MaskAfter(path) >> draft[i] & 1, 0) << "an illegal token was drafted";
    EXPECT_TRUE(i == 0 || output.probabilities[first + i] <= output.probabilities[first + i - 1]);
    path.push_back(draft[i]);
    EXPECT_THAT(paths, Each(::testing::Ne(path)));
    paths.push_back(path);
  }
  EXPECT_EQ(output.mask_counts[row], paths.size());
  auto mask = output.masks.begin() +
              std::reduce(output.mask_counts.begin(), output.mask_counts.begin() + row);
  for (const Tokens& path : paths) EXPECT_EQ(*mask++, model.MaskAfter(path));
  return static_cast<int>(draft.size());
}

TEST_P(GrammarTest, UnderRandomChangesDraftsAreLegalAndMasksExactAndAsOnTheCpu) {
  const auto on_cpu = Coordinator::Create(MakeCpuBackend(), options_).value();
  RandomText random(7);
  std::map<RequestId, Model> models;
  int drafted = 0;
  for (int round = 0; round < 600 && !HasFailure(); ++round) {
    StepBuilder builder;
    Change(random, models, builder);
    const Tokens provisional(random.OneIn(4) ? 1 : 0, random.Between(kA, kSize - 1));
    for (const auto& [id, model] : models) {
      builder.Draft(id, {.max_draft = random.Between(0, 12), .provisional = provisional});
    }
    StepInput step = builder.Build(kClient);
    step.wait = step.drafts.want_masks = step.drafts.explain = true;
    if (random.OneIn(5)) step.drafts.threshold = 20;
    const StepOutput output = Send(step);
    EXPECT_THAT(output.errors, IsEmpty());
    if (step.drafts.threshold) {
      EXPECT_LE(output.logits_rows, 20);
    }
    size_t row = 0;
    for (const auto& [id, model] : models) drafted += CheckRow(model, provisional, output, row++);
    StepOutput expected;
    ASSERT_OK(on_cpu->Step(step, expected));
    EXPECT_EQ(output.tokens, expected.tokens);
    EXPECT_EQ(output.probabilities, expected.probabilities);
  }
  EXPECT_GT(drafted, 3000);
}

TEST_P(GrammarTest, ForcedTextIsDraftedEvenIfItNeverEnds) {
  const StepOutput output = Try(GrammarKind::kEbnf, R"x(root ::= "abc" root)x");
  EXPECT_THAT(output.tokens, ElementsAre(kAbc, kAbc, kAbc, kAbc));
  EXPECT_THAT(output.sources, ElementsAre(Source::kGrammar));
  EXPECT_GT(output.probabilities.back(), 0.5);
  const StepOutput next = Apply(StepBuilder().Append(1, 1, Tokens{kAbc, kAbc, kA}));
  const auto accepted = next.accepted.Of(PolicyId::kBlend);
  EXPECT_THAT(std::vector(accepted.begin(), accepted.begin() + 3), ElementsAre(1, 1, 0));
}

TEST_P(GrammarTest, ATokenBudgetCountsTheDraftsAsTheyAreSent) {
  Try(GrammarKind::kRegex, "(abc){9}");
  StepBuilder builder;
  builder.Open({.id = 2, .tokens = kLoop}).Draft(1, {4}).Draft(2, {4});
  StepInput step = builder.Build(kClient);
  step.wait = true;
  step.drafts.token_budget = 5;
  EXPECT_THAT(Send(step).counts, ElementsAre(4, 1));
}

TEST_P(GrammarTest, AnIllegalAppendIsReportedOnceAndATruncationUndoesIt) {
  Try(GrammarKind::kRegex, "(abc){9}");
  const StepOutput output = Apply(StepBuilder().Append(1, 1, Tokens{kOpen, kC}).Draft(1, {1}));
  EXPECT_THAT(GrammarError(output), StatusIs(StatusCode::kFailedPrecondition, "token 0 of the"));
  EXPECT_THAT(output.tokens, ElementsAre(kOpen));
  EXPECT_OK(GrammarError(Apply(StepBuilder().Draft(1, {1}))));
  EXPECT_THAT(Apply(StepBuilder().Truncate(1, 1).Draft(1, {1})).tokens, ElementsAre(kAbc));
}

TEST_P(GrammarTest, AGrammarThatCannotBeUsedCostsItsRequestNothingElse) {
  const auto refused = [&](GrammarKind kind, const std::string& source) {
    const StepOutput output = Try(kind, source, {kA, kB, kC, kA, kB});
    EXPECT_EQ(output.tokens.at(0), kC);
    return GrammarError(output);
  };
  EXPECT_THAT(refused(GrammarKind::kJsonSchema, "{"),
              StatusIs(StatusCode::kInvalidArgument, "not valid"));
  EXPECT_THAT(refused(GrammarKind::kUnknown, ""), StatusIs(StatusCode::kInvalidArgument, "kind"));
  EXPECT_THAT(refused(GrammarKind::kRegex, std::string(kMaxGrammarBytes + 1, 'a')),
              StatusIs(StatusCode::kResourceExhausted, "the limit is 1048576"));
  lengths_.back() += 1;
  EXPECT_THAT(refused(GrammarKind::kRegex, "a"), StatusIs(StatusCode::kInvalidArgument, "sum to"));
  lengths_[kA] -= 1;
  EXPECT_THAT(refused(GrammarKind::kRegex, "a"),
              StatusIs(StatusCode::kFailedPrecondition, "another vocabulary has the id"));
}

TEST_P(GrammarTest, AnAmbiguousGrammarIsGivenUp) {
  Try(GrammarKind::kEbnf, R"x(root ::= root root root | root root | "a")x");
  absl::Status status;
  for (int32_t length = 1; length < 5000 && status.ok(); ++length) {
    status = GrammarError(Apply(StepBuilder().Append(1, length, Tokens{kA}).Draft(1, {4})));
  }
  EXPECT_THAT(status, StatusIs(StatusCode::kResourceExhausted, "too ambiguous"));
}

TEST_P(GrammarTest, AVocabularyIsItsTenantsAndIsChargedUntilItIsForgotten) {
  Try(kNested.kind, kNested.source);
  const Tokens prompt = {kA};
  Open open = With(2, kNested.kind, kNested.source, prompt);
  open.vocabulary.reset();
  Apply(StepBuilder().Open(open).Close(1).Close(2));
  open.corpus.tenant = "other";
  EXPECT_THAT(Refusal(StepBuilder().Open(open)), StatusIs(StatusCode::kNotFound, "not registered"));
  coordinator().ExpireGrammars();
  const size_t held = coordinator().GetUsage().used_bytes;
  EXPECT_GT(held, 0);
  // Its thread may take a moment to let go of the grammar.
  while (coordinator().GetUsage().used_bytes == held) {
    now_ += std::chrono::minutes(11);
    coordinator().ExpireGrammars();
  }
  EXPECT_LT(coordinator().GetUsage().used_bytes, held);
}

ON_EVERY_BACKEND(GrammarTest);

}  // namespace
}  // namespace draftd::test
