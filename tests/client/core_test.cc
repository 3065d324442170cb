// The client core, against a model of a daemon, on a clock that the tests move.
#include <gmock/gmock.h>

#include <random>

#include "client/core/client.h"
#include "client/relay/step_rhythm.h"
#include "tests/client/model_daemon.h"

namespace draftd::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAreArray;
using Ids = std::vector<uint64_t>;
using Text = ModelDaemon::Text;

constexpr core::Duration kDeadline = 5ms;
constexpr core::Recovery kRecovery = {.misses = 3,
                                      .reopens_per_step = 4,
                                      .jitter = 20ms,
                                      .open_tokens_per_step = 1 << 18,
                                      .reconnect = 10ms,
                                      .patience = 1s};

class CoreTest : public ::testing::Test {
 protected:
  void Connect() {
    client_.emplace(daemon_, "test", kRecovery, timer_);
    ASSERT_TRUE(client_->WaitReady(timer_.now + 1s));
  }

  void Open(uint64_t id, const Text& tokens) { requests().Open(id, "", texts_[id] = tokens, 0); }
  void Append(uint64_t id, const Text& tokens) {
    texts_[id].insert(texts_[id].end(), tokens.begin(), tokens.end());
    requests().Append(id, tokens);
  }
  Ids AllIds() const {
    Ids ids;
    for (const auto& [id, text] : texts_) ids.push_back(id);
    return ids;
  }

  // Returns how many rows got a draft. Each must be right, and the step on time.
  int Step(const Ids& ids, const core::DraftSettings& settings = {}) {
    const core::Deadline deadline = timer_.now + kDeadline;
    const auto step = client_->Submit(ids, settings, timer_.now, deadline);
    const core::DraftColumns& drafts = client_->Collect(*step);
    EXPECT_LE(timer_.now, deadline);
    Text expected;
    for (size_t row = 0; row < ids.size(); ++row) {
      if (drafts.counts.at(row) == 0) continue;
      std::ranges::copy(ModelDaemon::DraftFor(texts_.at(ids[row])), std::back_inserter(expected));
    }
    EXPECT_EQ(drafts.tokens, expected);
    timer_.now += 10ms;  // A forward pass.
    return static_cast<int>(expected.size() / 2);
  }

  std::string Log() {
    std::string log;
    for (const core::LogLine& line : client_->journal().TakeLines()) {
      log += line.headline() + (": " + line.detail.message) + "\n";
    }
    return log;
  }

  core::Requests& requests() { return client_->requests(); }
  const core::Counts& counts() { return client_->journal().counts; }

  FakeTimer timer_;
  ModelDaemon daemon_{timer_};
  std::optional<core::Client> client_;
  std::map<uint64_t, Text> texts_;
};

class RandomCoreTest : public CoreTest, public ::testing::WithParamInterface<int> {
 protected:
  Text Some(size_t count) {
    Text tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % 1000);
    return tokens;
  }

  void ChangeARequest() {
    const uint64_t id = random_() % 12;
    const unsigned kind = texts_.contains(id) ? random_() % 20 : 0;
    if (kind == 0) {
      Open(id, Some(random_() % 30));
    } else if (kind == 1) {
      requests().Close(id);
      texts_.erase(id);
    } else if (kind < 5 || texts_[id].size() > 150) {
      texts_[id].resize(random_() % std::min<size_t>(texts_[id].size() + 1, 150));
      EXPECT_TRUE(requests().Truncate(id, std::ssize(texts_[id])));
    } else {
      Append(id, Some(random_() % (kind == 5 ? 100 : 5)));
    }
  }

  void MaybeFail() {
    const unsigned kind = random_() % 100;
    if (kind == 0) daemon_.Restart();
    if (kind == 1) daemon_.BreakStream();
    if (kind == 2) daemon_.running = false;
    if (kind == 3) daemon_.latency = 8ms;
    if (kind == 4) daemon_.latency = 1h;
    if (kind > 80) Heal();
  }

  void Heal() {
    daemon_.running = true;
    daemon_.latency = 50us;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

TEST_P(RandomCoreTest, EachDraftIsRightOrEmptyAndOnTimeAndTheDaemonCatchesUp) {
  if (GetParam() % 2 == 1) daemon_.max_rows = 3;
  if (GetParam() % 3 == 1) daemon_.max_bytes = 2000;
  Connect();
  for (int round = 0; round < 10 && !HasFailure(); ++round) {
    for (int step = 0; step < 200; ++step) {
      for (unsigned changes = random_() % 10; changes > 0; --changes) ChangeARequest();
      MaybeFail();
      Ids ids = AllIds();
      std::ranges::shuffle(ids, random_);
      ids.resize(random_() % (ids.size() + 1));
      if (random_() % 4 == 0) client_->SendAhead(ids);
      Step(ids);
    }
    Heal();
    std::vector<Text> expected;
    for (const auto& [id, text] : texts_) {
      for (int tries = 0; Step({id}) == 0; ++tries) ASSERT_LT(tries, 200);
      expected.push_back(text);
    }
    for (int tries = 0; tries < 100; ++tries) Step({});
    std::vector<Text> held;
    for (const auto& [id, history] : daemon_.histories) held.push_back(history);
    EXPECT_THAT(held, UnorderedElementsAreArray(expected));
  }
  EXPECT_EQ(daemon_.refusals, 0);
  EXPECT_GT(counts().reopens, 0);
  EXPECT_GT(counts().timeouts, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomCoreTest, ::testing::Range(0, 12));

TEST_F(CoreTest, MoreClosesThanAStepHoldsAreSpreadOverStepsAndLoseNoToken) {
  daemon_.max_rows = 4;
  Connect();
  for (uint64_t id = 0; id < 20; ++id) {
    Open(id, {1});
    Step({id});
  }
  for (uint64_t id = 0; id < 20; ++id) {
    Append(id, {2, 3});
    requests().Close(id);
  }
  client_->Shutdown(timer_.now + 1s);
  EXPECT_EQ(daemon_.closed, std::vector<Text>(20, {1, 2, 3}));
  EXPECT_TRUE(daemon_.last_step.last());
  EXPECT_EQ(counts().faults, 0);
  EXPECT_FALSE(client_->WaitReady(timer_.now + 1s));
}

TEST_F(CoreTest, ADaemonThatIsTooOldIsLoggedOnceAndSentNoTokensUntilItIsReplaced) {
  daemon_.tells_limits = false;
  client_.emplace(daemon_, "test", kRecovery, timer_);
  const auto start = timer_.now;
  EXPECT_FALSE(client_->WaitReady(start + 10s));
  EXPECT_LT(timer_.now, start + 1s);
  Open(1, {1});
  while (timer_.now < start + 1min) EXPECT_EQ(Step({1}), 0);
  daemon_.tells_limits = true;
  daemon_.grammar_seconds = 0;
  while (timer_.now < start + 2min) EXPECT_EQ(Step({1}), 0);
  EXPECT_THAT(daemon_.histories, IsEmpty());
  EXPECT_EQ(Log(),
            "going on without drafts: the daemon is too old for this client; upgrade it to the "
            "client's release\n");
  daemon_.grammar_seconds = 10;
  daemon_.Restart();
  for (int step = 0; step < 20; ++step) Step({1});
  EXPECT_EQ(Step({1}), 1);
}

TEST_F(CoreTest, ABatchPastTheLimitGetsDraftsForItsFirstRowsWithTheirOwnSettings) {
  daemon_.max_rows = 2;
  Connect();
  for (uint64_t id = 0; id < 3; ++id) Open(id, {1});
  const Text counts = {1, 0, 2};
  const Text tokens = {7, 8, 9};
  const Text words = {2, 1, 1};
  const std::vector<uint32_t> masks = {10, 11, 12, 13};
  EXPECT_EQ(Step(AllIds(), {.provisional_counts = counts,
                            .provisional_tokens = tokens,
                            .mask_counts = counts,
                            .mask_words = words,
                            .masks = masks}),
            2);
  EXPECT_THAT(daemon_.last_step.drafts().provisional_tokens(), ElementsAre(7));
  EXPECT_THAT(daemon_.last_step.drafts().masks(), ElementsAre(10, 11));
  EXPECT_THAT(Log(), HasSubstr("only the first 2 of 3 rows"));
}

TEST_F(CoreTest, AnAppendWithABadTokenIsLeftOutAndItsRequestGoesOn) {
  Connect();
  v1::Open settings;
  settings.set_vocab_size(100);
  requests().Open(1, settings.SerializeAsString(), texts_[1] = {11, 12}, 0);
  for (const int32_t bad : {-1, 100}) {
    EXPECT_FALSE(requests().Append(1, Text{13, bad}));
    EXPECT_EQ(requests().ErrorOf(1).code, core::Code::kInvalidArgument);
    Append(1, {13});
    EXPECT_EQ(Step({1}), 1);
  }
}

TEST_F(CoreTest, ARefusedRequestIsTriedAgainAfterATruncationOrWithAnotherDaemon) {
  daemon_.longest_prompt = 2;
  Connect();
  Open(1, {1, 2, 3});
  Open(2, {1, 2, 3, 4});
  for (int step = 0; step < 500; ++step) EXPECT_EQ(Step({1, 2}), 0);
  EXPECT_EQ(counts().row_errors, 2);
  texts_[1].pop_back();
  requests().Truncate(1, 2);
  EXPECT_EQ(Step({1, 2}), 1);
  daemon_.longest_prompt = 4;
  daemon_.Restart();
  for (int step = 0; step < 20; ++step) Step({1, 2});
  EXPECT_EQ(Step({1, 2}), 2);
}

TEST_F(CoreTest, LateDraftsAreCountedAndLoggedWithTheirTimeAndTheDeadline) {
  Connect();
  EXPECT_THAT(Log(), HasSubstr("connected"));
  Open(1, {1});
  Open(2, {2});
  daemon_.latency = 7ms;
  for (int step = 0; step < 10; ++step) EXPECT_EQ(Step({1, 2}), 0);
  ASSERT_TRUE(client_->WaitReady(timer_.now));
  EXPECT_EQ(counts().late_drafts, 20);
  EXPECT_EQ(counts().timeouts, 3);
  EXPECT_EQ(counts().skipped, 7);
  EXPECT_EQ(Log(),
            "drafts came too late to be used: the daemon took 7 ms, and the deadline is 5 ms\n");
  daemon_.Restart();
  Step({1});
  EXPECT_THAT(Log(), HasSubstr("lost the daemon"));
}

TEST_F(CoreTest, AReplyExactlyAtTheDeadlineIsUsedAndOneJustAfterItIsNot) {
  Connect();
  Open(1, {1});
  daemon_.latency = kDeadline;
  EXPECT_EQ(Step({1}), 1);
  daemon_.latency += 1ns;
  EXPECT_EQ(Step({1}), 0);
}

TEST_F(CoreTest, WaitReadyWaitsForADaemonThatIsAwayButNotForOneThatRefuses) {
  daemon_.running = false;
  client_.emplace(daemon_, "test", kRecovery, timer_);
  const auto start = timer_.now;
  EXPECT_FALSE(client_->WaitReady(start + 10s));
  EXPECT_EQ(timer_.now, start + 10s);
  EXPECT_GT(counts().faults, 50);
  daemon_.failure = core::Code::kUnauthenticated;
  EXPECT_FALSE(client_->WaitReady(start + 20s));
  EXPECT_LT(timer_.now, start + 11s);
}

TEST_F(CoreTest, AttemptsToConnectSlowDownWhileTheDaemonIsAwayAndNotAfterItHasBeenBack) {
  Connect();
  daemon_.running = false;
  daemon_.Restart();
  for (const auto end = timer_.now + 10s; timer_.now < end;) Step({});
  EXPECT_LT(counts().faults, 10s / (9 * kRecovery.reconnect));
  daemon_.running = true;
  EXPECT_TRUE(client_->WaitReady(timer_.now + 12 * kRecovery.reconnect));
  daemon_.BreakStream();
  Step({});
  EXPECT_TRUE(client_->WaitReady(timer_.now + 2 * kRecovery.reconnect));
}

TEST_F(CoreTest, WithNoDaemonNothingPilesUp) {
  Connect();
  daemon_.running = false;
  daemon_.Restart();
  Step({});
  for (uint64_t id = 0; id < 1000; ++id) {
    Open(id, {1});
    Step({id});
    requests().Close(id);
  }
  EXPECT_FALSE(requests().has_unsent_changes());
  EXPECT_LT(client_->journal().TakeLines().size(), 5);
}

TEST_F(CoreTest, AStepKeepsItsOwnDraftsWhateverIsSubmittedAfterIt) {
  Connect();
  Open(1, {1});
  Open(2, {2, 2});
  const auto first = client_->Submit(Ids{1}, {}, timer_.now, timer_.now + kDeadline);
  EXPECT_EQ(Step({2}), 1);
  EXPECT_EQ(client_->Collect(*first).tokens, ModelDaemon::DraftFor({1}));
}

TEST_F(CoreTest, AStepWaitsOnceForChangesThatWereSentAheadOfIt) {
  Connect();
  Open(1, {1});
  daemon_.latency = 2ms;
  ASSERT_TRUE(client_->SendAhead(Ids{1}));
  EXPECT_EQ(Step({1}), 1);
  EXPECT_THAT(daemon_.last_step.opens(), IsEmpty());
  Open(2, {2});
  daemon_.latency = 1h;
  ASSERT_TRUE(client_->SendAhead(Ids{2}));
  for (int step = 0; step < 10; ++step) Step({1, 2});
  EXPECT_EQ(counts().timeouts, 1);
}

TEST(ReplyTest, NoDamageToAReplyGivesColumnsThatDoNotFit) {
  v1::StepReply wire;
  wire.set_sequence(300);
  v1::DraftResults& drafts = *wire.mutable_drafts();
  for (const int32_t count : {2, 0, 1}) {
    drafts.add_counts(count);
    drafts.add_match_lengths(1);
    drafts.add_sources(2);
    drafts.add_tokens(5);
    drafts.add_parents(-1);
    drafts.add_probabilities(0.5F);
  }
  drafts.add_dead_ends(2);
  core::Reply whole;
  ASSERT_TRUE(whole.Parse(wire.SerializeAsString(), 300, 3).ok());
  EXPECT_THAT(whole.drafts.probabilities, Each(0.5F));
  EXPECT_FALSE(core::Reply().Parse(wire.SerializeAsString(), 299, 3).ok());
  std::mt19937 random(1);
  for (int i = 0; i < 50'000; ++i) {
    std::string bytes = wire.SerializeAsString();
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (i % 4 == 0) bytes.resize(random() % bytes.size());
    core::Reply reply;
    if (!reply.Parse(bytes, 300, 3).ok()) continue;
    const Text& counts = reply.drafts.counts;
    ASSERT_EQ(counts.size(), 3);
    ASSERT_EQ(std::reduce(counts.begin(), counts.end()), reply.drafts.tokens.size());
    ASSERT_THAT(reply.drafts.dead_ends, Each(::testing::AnyOf(0, 1, 2)));
  }
}

TEST(BreakerTest, TripsAndResetsOnlyOnARun) {
  core::Breaker breaker(3);
  std::string states;
  for (const char on_time : std::string("001000110111")) {
    breaker.Note(on_time == '1');
    states += breaker.tripped() ? 'x' : '.';
  }
  EXPECT_EQ(states, ".....xxxxxx.");
}

TEST(StepRhythmTest, ExpectsAStepAfterTheShortestOfTheLastIntervals) {
  client::StepRhythm rhythm;
  core::Clock::time_point now(1h);
  rhythm.Note(now);
  EXPECT_EQ(rhythm.EarliestNext(), now);
  for (int step = 0; step < 100; ++step) rhythm.Note(now += step % 10 == 0 ? 8ms : 40ms);
  EXPECT_EQ(rhythm.EarliestNext(), now + 8ms);
  for (int step = 0; step < 100; ++step) rhythm.Note(now += 20ms);
  EXPECT_EQ(rhythm.EarliestNext(), now + 20ms);
}

}  // namespace
}  // namespace draftd::test
