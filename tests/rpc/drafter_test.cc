// The client that never hurts its engine, against real daemons that fail.
#include "draftd/drafter.h"

#include <map>
#include <random>

#include "client/src/breaker.h"
#include "tests/support/child.h"
#include "tests/support/engine_test.h"
#include "tests/support/reference.h"

namespace draftd::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

v1::Open Exact() {
  v1::Open open;
  open.mutable_options()->set_policy(v1::POLICY_NGRAM);
  open.mutable_options()->set_max_draft(3);
  open.set_vocab_size(100);
  return open;
}

class DrafterTest : public ::testing::Test {
 protected:
  void Connect(const client::DrafterOptions& options, const std::vector<std::string>& flags = {}) {
    daemon_.Start("cpu", flags);
    drafter_.emplace(daemon_.connection, options);
    ASSERT_TRUE(drafter_->WaitReady(1min));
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

TEST_F(DrafterTest, AfterARestartDraftsAreEmptyAndThenRequestsReturnAFewAtATime) {
  Connect({.deadline = 1min, .reopens_per_step = 2, .jitter = 0ms});
  const std::vector<uint64_t> ids = {1, 2, 3, 4, 5};
  for (const uint64_t id : ids) drafter_->Open(id, kLoop, Exact());
  EXPECT_THAT(Step(ids)[4], ElementsAre(13, 14, 15));
  daemon_.Start("cpu");
  for (const uint64_t id : ids) drafter_->Append(id, Tokens{13, 14});
  EXPECT_THAT(Step(ids), ::testing::Each(IsEmpty()));
  ASSERT_TRUE(Eventually([&] { return drafter_->WaitReady(1min); }));
  for (const int back : {2, 4, 5}) {
    EXPECT_EQ(std::ranges::count(Step(ids), Tokens{15, 16, 11}), back);
  }
  EXPECT_EQ(stats().reopens, 5);
  EXPECT_EQ(stats().accepted_tokens, 5);
}

TEST_F(DrafterTest, AStoppedDaemonCostsOneDeadlineAndLosesNoTokens) {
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

TEST_F(DrafterTest, AnExpiredLeaseAndABadRequestCostOnlyTheirOwnDrafts) {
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

TEST_F(DrafterTest, UnderRandomChangesAndFaultsEachDraftIsRightOrEmpty) {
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

TEST(BreakerTest, TripsAndResetsOnlyOnARun) {
  client::Breaker breaker(3);
  std::string states;
  for (const char on_time : std::string("001000110111")) {
    breaker.Note(on_time == '1');
    states += breaker.tripped() ? 'x' : '.';
  }
  EXPECT_EQ(states, ".....xxxxxx.");
}

}  // namespace
}  // namespace draftd::test
