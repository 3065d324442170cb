// What reaches a corpus, from the client core through the daemon's own code. Between the two is a
// link that loses steps and replies on demand.
#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "client/core/client.h"
#include "kernels/backend/cpu_backend.h"
#include "server/service/drafter_service.h"
#include "tests/client/model_daemon.h"
#include "tests/support/backend_test.h"

namespace draftd::test {
namespace {

class LossyLink final : public core::Transport {
 public:
  enum Fault { kNone, kLoseStep, kLoseReply };

  // The text that the old daemon had is kept in `counts` and `contexts`.
  void Restart() {
    if (coordinator_) Harvest();
    service_.reset();
    options.clock = [this] { return now_; };
    coordinator_ = Coordinator::Create(MakeCpuBackend(), options).value();
    service_.emplace(*coordinator_, service::DrafterSettings{.max_message_bytes = max_bytes});
    broken_ = connected_;
  }
  void EndLease() {
    now_ += std::chrono::hours(1);
    coordinator_->ExpireLeases();
  }
  size_t requests() const { return coordinator_->GetUsage().requests; }

  void Send(std::string_view bytes) override {
    connected_ = true;
    const Fault fault = std::exchange(next_fault, kNone);
    broken_ |= away || fault == kLoseStep;
    if (broken_) return;
    EXPECT_LE(bytes.size(), max_bytes);
    EXPECT_TRUE(buffers_.request.ParseFromString(std::string(bytes)));
    service_->AnswerStep(kAnyone, buffers_, [] { return true; });
    EXPECT_FALSE(buffers_.reply.has_refusal()) << buffers_.reply.refusal().message();
    broken_ = fault == kLoseReply;
    in_doubt = true;
  }
  core::Arrival Receive(std::string& reply, core::Deadline /*deadline*/) override {
    if (broken_) return core::Arrival::Broken({core::Code::kUnavailable, "the link broke"});
    reply = buffers_.reply.SerializeAsString();
    in_doubt = false;
    return core::Arrival::Reply({});
  }
  void Close() override { broken_ = connected_ = false; }

  CoordinatorOptions options;
  int32_t max_bytes = 1 << 24;
  Fault next_fault = kNone;
  bool away = false;
  bool in_doubt = false;  // Only the daemon knows whether the last step was applied.
  std::map<Token, int> counts;
  std::set<Token> contexts;

 private:
  void Harvest() {
    const auto copy = coordinator_->corpora().Copy({"", "c"});
    for (uint64_t i = copy.ok() ? copy->text.begin() : 0; copy.ok() && i < copy->text.end(); ++i) {
      const blend::Line& line = copy->text.line(i);
      for (const Token token : line.tokens) {
        if (token == kSeparator) continue;
        if (line.tag == blend::kContextTag) contexts.insert(token);
        if (line.tag != blend::kContextTag) ++counts[token];
      }
    }
  }

  std::chrono::steady_clock::time_point now_;
  std::unique_ptr<Coordinator> coordinator_;
  std::optional<service::DrafterService> service_;
  service::StepBuffers buffers_;
  bool connected_ = false;
  bool broken_ = false;
};

// No token is used twice, so each can be followed by itself.
class PublishingTest : public ::testing::Test {
 protected:
  enum class Fate {
    kSecret,   // It must be nowhere in the corpus.
    kContext,  // Output that came with an open. It may only be stored as context.
    kEither,   // Running output that was cut off, perhaps after it was published.
    kOnce,
  };
  struct Sequence {
    v1::Publish publish;
    Tokens history;
    Tokens stops;  // Those that it has yet to use.
    size_t stopped_at = SIZE_MAX;
  };

  void Connect() {
    using std::chrono::milliseconds;
    link_.Restart();
    client_.emplace(
        link_, "test",
        core::Recovery{3, 4, milliseconds(20), 1 << 18, milliseconds(10), milliseconds(1000)},
        timer_);
    ASSERT_TRUE(client_->WaitReady(timer_.now + std::chrono::seconds(1)));
  }

  Tokens Fresh(size_t count, Fate fate = Fate::kSecret) {
    Tokens tokens(count);
    std::iota(tokens.begin(), tokens.end(), static_cast<Token>(fates_.size()));
    fates_.insert(fates_.end(), count, fate);
    return tokens;
  }

  void Open(uint64_t id, v1::Publish publish, size_t prompt, size_t output = 0) {
    Sequence& sequence = sequences_[id] = {publish, Fresh(prompt), Fresh(3)};
    std::ranges::copy(Fresh(output, Fate::kContext), std::back_inserter(sequence.history));
    v1::Open settings;
    settings.set_corpus("c");
    settings.set_publish(publish);
    settings.mutable_stop_tokens()->Add(sequence.stops.rbegin(), sequence.stops.rend());
    for (const Token token : Fresh(5)) settings.add_hint(token);
    client_->requests().Open(id, settings.SerializeAsString(), sequence.history,
                             static_cast<int32_t>(output));
  }

  void Append(uint64_t id, const Tokens& tokens) {
    Sequence& sequence = sequences_.at(id);
    for (const Token token : tokens) {
      const bool stopped = sequence.stopped_at < sequence.history.size();
      if (sequence.publish != v1::PUBLISH_NEVER && !stopped) fates_[token] = Fate::kOnce;
      if (std::erase(sequence.stops, token) > 0 && !stopped) {
        sequence.stopped_at = sequence.history.size();
      }
      sequence.history.push_back(token);
    }
    EXPECT_TRUE(client_->requests().Append(id, tokens));
  }

  void Truncate(uint64_t id, size_t length) {
    Sequence& sequence = sequences_.at(id);
    for (const Token token : std::span(sequence.history).subspan(length)) {
      if (fates_[token] != Fate::kOnce) continue;
      fates_[token] = sequence.publish == v1::PUBLISH_RUNNING ? Fate::kEither : Fate::kSecret;
    }
    sequence.history.resize(length);
    if (sequence.stopped_at >= length) sequence.stopped_at = SIZE_MAX;
    EXPECT_TRUE(client_->requests().Truncate(id, static_cast<int64_t>(length)));
  }

  void Close(uint64_t id) {
    sequences_.erase(id);
    client_->requests().Close(id);
  }

  void Step(const std::vector<uint64_t>& ids = {}) {
    client_->Collect(*client_->Submit(ids, {}, timer_.now, timer_.now));
    timer_.now += std::chrono::milliseconds(10);
  }

  // Lets the client send all that it has, and reads the corpus.
  void Drain() {
    link_.away = false;
    for (int step = 0; step < 30 || client_->requests().has_unsent_changes(); ++step) {
      ASSERT_LT(step, 10'000);
      Step();
    }
    EXPECT_EQ(link_.requests(), 0);
    link_.Restart();
  }

  void CheckCorpus() {
    for (Token token = 0; token < std::ssize(fates_); ++token) {
      const Fate fate = fates_[token];
      const int count = link_.counts.contains(token) ? link_.counts[token] : 0;
      ASSERT_GE(count, fate == Fate::kOnce ? 1 : 0) << token;
      ASSERT_LE(count, fate >= Fate::kEither ? 1 : 0) << token;
      ASSERT_FALSE(fate == Fate::kSecret && link_.contexts.contains(token)) << token;
    }
  }

  FakeTimer timer_;
  LossyLink link_;
  std::optional<core::Client> client_;
  std::map<uint64_t, Sequence> sequences_;
  std::vector<Fate> fates_;  // By token.
};

class RandomPublishingTest : public PublishingTest, public ::testing::WithParamInterface<int> {
 protected:
  void ChangeARequest() {
    const uint64_t id = random_() % 8;
    const unsigned kind = sequences_.contains(id) ? random_() % 24 : 0;
    if (kind == 0) {
      const auto publish = static_cast<v1::Publish>(random_() % 5 == 0 ? 0 : 1 + random_() % 2);
      Open(id, publish, random_() % 50, random_() % 4 == 0 ? random_() % 40 : 0);
      return;
    }
    Sequence& sequence = sequences_[id];
    if (kind < 3 || sequence.history.size() > 400) {
      Close(id);
    } else if (kind < 5) {
      Truncate(id, random_() % (sequence.history.size() + 1));
    } else if (kind == 5 && !sequence.stops.empty()) {
      Append(id, {sequence.stops.front()});
    } else {
      Append(id, Fresh(random_() % (kind < 10 ? 150 : 8)));
    }
  }

  // A daemon that forgets a client also forgets whether it applied that client's last step.
  void MaybeFail() {
    const unsigned kind = random_() % 100;
    if (kind == 0 && !link_.in_doubt) link_.Restart();
    if (kind == 1 && !link_.in_doubt) link_.EndLease();
    if (kind == 2) link_.away = true;
    if (kind == 3 || kind == 4) link_.next_fault = LossyLink::kLoseStep;
    if (kind >= 5 && kind < 9) link_.next_fault = LossyLink::kLoseReply;
    if (kind > 85) link_.away = false;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

TEST_P(RandomPublishingTest, AllOutputIsPublishedOnceAndNothingElseIs) {
  if (GetParam() % 2 == 1) link_.options.limits.step_rows = 3;
  if (GetParam() % 3 == 1) link_.max_bytes = 6000;
  Connect();
  for (int step = 0; step < 1500; ++step) {
    for (unsigned changes = random_() % 8; changes > 0; --changes) ChangeARequest();
    MaybeFail();
    std::vector<uint64_t> ids;
    for (const auto& [id, sequence] : sequences_) {
      if (random_() % 3 > 0) ids.push_back(id);
    }
    // The changes that come next are then made while a reply is owed.
    if (random_() % 3 == 0 && client_->SendAhead(ids)) continue;
    Step(ids);
  }
  while (!sequences_.empty()) Close(sequences_.begin()->first);
  Drain();
  CheckCorpus();
  EXPECT_GT(link_.counts.size(), 10'000);
  EXPECT_GT(client_->journal().counts.reopens, 50);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomPublishingTest, ::testing::Range(0, 12));

TEST_F(PublishingTest, ARequestThatIsInNoStepIsPublishedAtShutdownEvenIfTheLeaseHasEnded) {
  Connect();
  Open(1, v1::PUBLISH_CLOSE, 25);
  Step({1});
  link_.EndLease();
  Open(2, v1::PUBLISH_RUNNING, 25);
  for (const uint64_t id : {1, 2}) {
    Append(id, Fresh(10));
    Close(id);
  }
  client_->Shutdown(timer_.now + std::chrono::seconds(1));
  link_.Restart();
  CheckCorpus();
}

TEST_F(PublishingTest, AForkedChildLeavesTheOutputSoFarToItsParent) {
  Connect();
  Open(1, v1::PUBLISH_CLOSE, 5);
  Open(2, v1::PUBLISH_CLOSE, 5);
  for (const uint64_t id : {1, 2}) Append(id, Fresh(10));
  Close(2);
  std::ranges::replace(fates_, Fate::kOnce, Fate::kContext);
  client_->StartOver(link_);
  Append(1, Fresh(10));
  Close(1);
  Drain();
  CheckCorpus();
}

TEST_F(PublishingTest, OnlyTheNewestOutputIsKeptForADaemonThatIsAway) {
  Connect();
  link_.away = true;
  v1::Open settings;
  settings.set_corpus("c");
  settings.set_publish(v1::PUBLISH_CLOSE);
  for (Token id = 0; id < 50; ++id) {
    client_->requests().Open(id, settings.SerializeAsString(), {}, 0);
    client_->requests().Append(id, Tokens(100'000, id));
    Close(id);
  }
  Drain();
  EXPECT_EQ(link_.counts.begin()->first, 9) << "41 of them fit in 16 MiB";
  EXPECT_EQ(link_.counts[49], 100'000);
}

TEST_F(PublishingTest, OutputThatTheDaemonRefusesIsNotSentAgainAndAgain) {
  link_.options.limits.request_tokens = 100;
  Connect();
  Open(1, v1::PUBLISH_RUNNING, 5);
  Append(1, Fresh(200));
  for (int step = 0; step < 500; ++step) Step({1});
  EXPECT_EQ(client_->journal().counts.reopens, 2) << "after 1 s, and after 2 more";
  Close(1);
  Drain();
  EXPECT_THAT(link_.counts, ::testing::IsEmpty());
}

}  // namespace
}  // namespace draftd::test
