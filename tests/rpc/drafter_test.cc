// The client that never hurts its engine, against real daemons that fail.
#include "draftd/drafter.h"

#include <map>
#include <random>

#include "tests/support/child.h"
#include "tests/support/coordinator_test.h"
#include "tests/support/mask_client.h"
#include "tests/support/reference.h"

namespace draftd::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

v1::Open Exact() {
  v1::Open open;
  open.mutable_options()->set_policy(v1::POLICY_NGRAM);
  open.mutable_options()->set_max_draft(3);
  open.set_vocab_size(100);
  return open;
}

class DrafterTest : public ::testing::TestWithParam<std::string> {
 protected:
  void Connect(const client::DrafterOptions& options, const std::vector<std::string>& flags = {}) {
    daemon_.Start("cpu", flags);
    drafter_.emplace(client::Connection(daemon_.connection.address(), 1min, {}, "", GetParam()),
                     options);
    ASSERT_TRUE(drafter_->WaitReady(1min));
    ASSERT_EQ(drafter_->on_lane(), GetParam() == "lane");
  }

  std::vector<Tokens> Step(const std::vector<uint64_t>& ids) {
    drafter_->Submit(ids);
    std::vector<Tokens> drafts;
    for (const client::Draft& draft : drafter_->Collect()) {
      drafts.emplace_back(draft.tokens.begin(), draft.tokens.end());
    }
    return drafts;
  }

  const client::DrafterStats& stats() const { return drafter_->stats(); }

  ChildDaemon daemon_;
  std::optional<client::Drafter> drafter_;
};

TEST_P(DrafterTest, ForecastsGiveDraftsAndWrongOnesCostNothingElse) {
  Connect({.deadline = 1min, .log = nullptr});
  const Tokens rejected = {90, 20, 21};
  const Tokens parents = {-1, 0, 1};
  const std::vector<float> logits(4);
  v1::Open open;
  open.mutable_options()->set_max_draft(2);
  for (const uint64_t id : {1, 2, 3}) drafter_->Open(id, kLoop, open);
  drafter_->Forecast(1, {rejected, parents, Tokens{20, 20, 21, 22}, logits});
  drafter_->Forecast(2, {rejected, parents, Tokens{20, 20, 21}, logits});
  drafter_->Forecast(3, {rejected, parents, Tokens{20, 20, 21, -1}, logits});
  drafter_->Append(1, Tokens{20});
  EXPECT_THAT(Step({1, 2, 3}), ElementsAre(Tokens{21, 22}, Tokens{13, 14}, Tokens{13, 14}));
  EXPECT_THAT(drafter_->error(2).ToString(), HasSubstr("do not fit"));
  EXPECT_THAT(drafter_->error(3).ToString(), HasSubstr("top_tokens[3]"));
  EXPECT_THAT(Step({3}), ElementsAre(Tokens{13, 14}));
  EXPECT_EQ(stats().reopens, 0);
}

TEST_P(DrafterTest, AGrammarGivesDraftsMasksAndMaskedLogitsEvenAfterARestart) {
  Connect({.deadline = 1min, .jitter = 0ms});
  v1::Open open;
  open.mutable_grammar()->set_regex("abc+");
  open.mutable_grammar()->set_vocabulary_id("letters");
  v1::Vocabulary& vocabulary = *open.mutable_vocabulary();
  vocabulary.set_id("letters");
  vocabulary.set_size(4);
  vocabulary.set_text("abc");
  vocabulary.mutable_lengths()->Resize(3, 1);
  vocabulary.add_end_tokens(3);
  drafter_->Open(1, Tokens{2}, open);
  drafter_->Close(1);
  open.clear_vocabulary();
  drafter_->Open(2, Tokens{2}, open);
  const std::vector<uint64_t> ids = {2};
  const std::vector<client::DraftRow> rows = {{.max_draft = 2}};
  for (const bool restarted : {false, true}) {
    if (restarted) {
      daemon_.Start("cpu");
      Step(ids);
      ASSERT_TRUE(drafter_->WaitReady(1min));
    }
    drafter_->Submit(ids, rows, {.want_masks = true, .wait = true});
    const client::Draft draft = drafter_->Collect()[0];
    EXPECT_THAT(Tokens(draft.tokens.begin(), draft.tokens.end()), ElementsAre(0, 1));
    EXPECT_EQ(draft.source, v1::SOURCE_GRAMMAR);
    EXPECT_THAT(std::vector(draft.masks.begin(), draft.masks.end()), ElementsAre(1, 2, 4));

    std::vector<float> logits(3 * 4);
    const BorrowedTensor tensor(MatrixView::Dense(logits.data(), Dtype::kFloat32, 3, 4));
    client::Masker masker(daemon_.connection);
    v1::MaskPositions positions = drafter_->Positions();
    ASSERT_OK(masker.Mask(*tensor, positions, {.timeout = 1min}).status());
    for (int i = 0; i < 3 * 4; ++i) EXPECT_EQ(logits[i] == 0, i / 4 == i % 4) << i;
    positions.set_lengths(0, 2);
    EXPECT_THAT(masker.Mask(*tensor, positions, {.timeout = 1min}).status(),
                StatusIs(absl::StatusCode::kAborted, "has 1 tokens, not 2"));
  }
  EXPECT_OK(drafter_->error(2));
}

TEST_P(DrafterTest, AfterARestartDraftsAreEmptyAndThenRequestsReturnAFewAtATime) {
  Connect({.deadline = 1min, .reopens_per_step = 2, .jitter = 0ms});
  const std::vector<uint64_t> ids = {1, 2, 3, 4, 5};
  for (const uint64_t id : ids) drafter_->Open(id, kLoop, Exact());
  EXPECT_THAT(Step(ids)[4], ElementsAre(13, 14, 15));
  daemon_.Start("cpu");
  for (const uint64_t id : ids) drafter_->Append(id, Tokens{13, 14});
  EXPECT_THAT(Step(ids), ::testing::Each(IsEmpty()));
  ASSERT_TRUE(drafter_->WaitReady(1min));
  for (const int back : {2, 4, 5}) {
    EXPECT_EQ(std::ranges::count(Step(ids), Tokens{15, 16, 11}), back);
  }
  EXPECT_EQ(stats().reopens, 5);
  EXPECT_EQ(stats().accepted_tokens, 5);
}

TEST_P(DrafterTest, AStoppedDaemonCostsOneDeadlineAndLosesNoTokens) {
  Connect({.deadline = 100ms, .patience = 1min});
  drafter_->Open(1, kLoop, Exact());
  ASSERT_TRUE(Eventually([&] { return !Step({1})[0].empty(); }));
  const int64_t timeouts = stats().timeouts;
  daemon_.process->Stop();
  // More than a socket holds, so that the write is stuck too.
  drafter_->Open(2, Tokens(200'000, 7), Exact());
  for (int step = 0; step < 1000; ++step) {
    drafter_->Append(1, Tokens{11 + (step + 2) % 6});
    ASSERT_THAT(Step({1, 2}), ElementsAre(IsEmpty(), IsEmpty()));
  }
  EXPECT_EQ(stats().timeouts, timeouts + 1);
  daemon_.process->Resume();
  EXPECT_TRUE(Eventually([&] { return Step({1})[0] == Tokens{11, 12, 13}; }));
  EXPECT_EQ(stats().reopens, 0);
  daemon_.process->Stop();
  drafter_->Open(3, Tokens(200'000, 7), Exact());
  Step({3});
  drafter_.reset();
}

TEST_P(DrafterTest, AnExpiredLeaseAndABadRequestCostOnlyTheirOwnDrafts) {
  Connect({.deadline = 1min, .jitter = 0ms}, {"--lease-seconds", "1"});
  drafter_->Open(1, kLoop, Exact());
  drafter_->Open(2, Tokens{5, 100, 5}, Exact());
  EXPECT_THAT(Step({1, 2, 9}), ElementsAre(ElementsAre(13, 14, 15), IsEmpty(), IsEmpty()));
  ASSERT_TRUE(Eventually([&] { return daemon_.connection.Inspect({}).value().clients().empty(); }));
  EXPECT_THAT(Step({1, 2})[0], IsEmpty());
  EXPECT_THAT(Step({1, 2})[0], ElementsAre(13, 14, 15));
  EXPECT_EQ(stats().reopens, 1);
  EXPECT_EQ(stats().faults, 0);
}

TEST_P(DrafterTest, UnderRandomChangesAndFaultsEachDraftIsRightOrEmpty) {
  Connect({.deadline = 5ms, .jitter = 5ms, .reconnect = 2ms});
  std::mt19937 random(1);
  std::map<uint64_t, Tokens> texts;
  const auto some = [&](size_t count) {
    Tokens tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random() % 4);
    return tokens;
  };
  const auto all_drafted = [&] {
    std::vector<uint64_t> ids;
    ids.reserve(texts.size());
    for (const auto& [id, text] : texts) ids.push_back(id);
    bool all = true;
    for (size_t row = 0; const Tokens& draft : Step(ids)) {
      const bool right =
          draft == DraftByBruteForce(
                       {.prompt = texts[ids[row++]], .max_ngram = kMaxMatchLength, .max_draft = 3})
                       .tokens;
      EXPECT_TRUE(right || draft.empty());
      all &= right;
    }
    return all;
  };
  for (int step = 1; step <= 3000; ++step) {
    const uint64_t id = random() % 8;
    const unsigned kind = texts.contains(id) ? random() % 20 : 0;
    if (kind == 0) {
      drafter_->Open(id, texts[id] = some(10), Exact());
    } else if (kind == 1) {
      drafter_->Close(id);
      texts.erase(id);
    } else if (kind < 5) {
      texts[id].resize(random() % (texts[id].size() + 1));
      drafter_->Truncate(id, static_cast<int32_t>(texts[id].size()));
    } else {
      const Tokens added = some(random() % 5);
      texts[id].insert(texts[id].end(), added.begin(), added.end());
      drafter_->Append(id, added);
    }
    if (step % 100 == 20) daemon_.process->Stop();
    if (step % 100 == 40) daemon_.process->Resume();
    if (step % 500 == 30) daemon_.Start("cpu");
    ASSERT_TRUE(all_drafted() || step % 100 != 0 || Eventually(all_drafted));
  }
  EXPECT_EQ(daemon_.connection.Inspect({}).value().clients(0).requests(), texts.size());
  drafter_.reset();
  EXPECT_THAT(daemon_.connection.Inspect({}).value().clients(), IsEmpty());
}

TEST_P(DrafterTest, AStepFromBeforeARestartIsCollectedEmpty) {
  Connect({.deadline = 1min});
  for (const uint64_t id : {1, 2}) drafter_->Open(id, kLoop, Exact());
  daemon_.process->Stop();
  drafter_->Submit(std::vector<uint64_t>{1, 2});
  daemon_.Start("cpu");
  ASSERT_TRUE(drafter_->WaitReady(1min));
  const std::vector<client::Draft>& drafts = drafter_->Collect();
  ASSERT_EQ(drafts.size(), 2);
  EXPECT_THAT(drafts[1].tokens, IsEmpty());
}

TEST_P(DrafterTest, RowsThatDoNotMatchTheIdsAreReportedAndNotDropped) {
  std::string log;
  Connect({.deadline = 1min, .log = [&](bool, const std::string& line) { log += line; }});
  for (const uint64_t id : {1, 2}) drafter_->Open(id, kLoop, Exact());
  drafter_->Submit(std::vector<uint64_t>{1, 2}, std::vector<client::DraftRow>(1));
  EXPECT_THAT(drafter_->Collect()[0].tokens, IsEmpty());
  EXPECT_THAT(stats().last_error.ToString(), HasSubstr("1 rows for 2 ids"));
  EXPECT_THAT(log, ::testing::AllOf(HasSubstr("connected"), HasSubstr("1 rows for 2 ids")));
  drafter_->Append(1, Tokens{13, -1});
  EXPECT_TRUE(absl::IsInvalidArgument(drafter_->error(1)));
  EXPECT_THAT(Step({1, 2}), ::testing::Each(ElementsAre(13, 14, 15)));
}

TEST_P(DrafterTest, AForkedChildGetsEmptyDraftsAndLeavesItsParentsRequestsAlone) {
  Connect({.deadline = 1min});
  drafter_->Open(1, kLoop, Exact());
  Step({1});
  const pid_t child = fork();
  if (child == 0) {
    drafter_->Append(1, Tokens{13});
    const bool empty = Step({1})[0].empty() && absl::IsFailedPrecondition(stats().last_error);
    drafter_.reset();
    _exit(empty ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(Step({1})[0], ElementsAre(13, 14, 15));
  EXPECT_EQ(stats().reopens, 0);
}

INSTANTIATE_TEST_SUITE_P(Over, DrafterTest, ::testing::Values("lane", "grpc"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace draftd::test
