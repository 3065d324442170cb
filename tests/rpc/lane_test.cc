// Lanes, from the daemon's side.
#include <random>

#include "tests/support/child.h"
#include "tests/support/daemon_test.h"
#include "tests/support/raw_lane.h"

namespace draftd::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class LaneTest : public DaemonTest {
 protected:
  client::Connection Over(const char* transport) const {
    return client::Connection(options_.listen, kPatience, {}, "", transport);
  }

  // Two empty steps, which is what getting a lane takes.
  absl::Status Greet(client::Session& session) {
    step_.Clear();
    DRAFTD_RETURN_IF_ERROR(session.Send(step_, reply_, kPatience));
    return session.Send(step_, reply_, kPatience);
  }

  Tokens DraftForLoop(client::Session& session) {
    step_.Clear();
    step_.Open(1, kLoop).set_replace(true);
    step_.Draft(1);
    if (!session.Send(step_, reply_, kPatience).ok()) return {};
    return {reply_.drafts()[0].tokens.begin(), reply_.drafts()[0].tokens.end()};
  }
};

TEST_F(LaneTest, ALocalClientGetsOneWithNoSettingAndItIsChargedUntilItEnds) {
  {
    client::Session session(Over("auto"), "test");
    ASSERT_OK(Greet(session));
    EXPECT_TRUE(session.on_lane());
    EXPECT_EQ(server_->lanes(), 1);
    EXPECT_EQ(server_->calls(), 1);
    EXPECT_EQ(coordinator_->GetTotals().used_bytes, sizeof(lane::Memory));
    EXPECT_THAT(DraftForLoop(session), ElementsAre(13, 14, 15));
  }
  EXPECT_TRUE(Eventually([&] { return coordinator_->GetTotals().used_bytes == 0; }));
}

TEST_F(LaneTest, StepsAndRepliesThatAreTooLargeForItStillGetThrough) {
  client::Session session(Over("lane"), "test");
  ASSERT_OK(Greet(session));
  Tokens prompt(lane::kCapacity);
  for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = static_cast<Token>(i % 200);
  step_.Open(0, prompt);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_EQ(connection_.ReadHistory(session.client_id(), 0).value(), prompt);

  step_.Clear();
  step_.Open(1000, std::span(prompt).first(400));
  for (uint64_t id = 1001; id < 1600; ++id) step_.Fork(id, 1000);
  for (uint64_t id = 1000; id < 1600; ++id) step_.Draft(id, {.max_draft = 128});
  step_.message().set_wait(true);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_LT(step_.message().ByteSizeLong(), lane::kCapacity);
  EXPECT_GT(reply_.message().ByteSizeLong(), lane::kCapacity);
  EXPECT_TRUE(std::ranges::equal(reply_.drafts().back().tokens, std::span(prompt).first(128)));
  EXPECT_THAT(DraftForLoop(session), ElementsAre(13, 14, 15));
  EXPECT_TRUE(session.on_lane());
}

TEST_F(LaneTest, WithoutOneStepsStayOnGrpcUnlessOneIsRequired) {
  options_.lanes = false;
  Restart();
  client::Session automatic(Over("auto"), "test");
  ASSERT_OK(Greet(automatic));
  EXPECT_FALSE(automatic.on_lane());
  EXPECT_THAT(DraftForLoop(automatic), ElementsAre(13, 14, 15));
  client::Session required(Over("lane"), "test");
  EXPECT_THAT(Greet(required).ToString(), HasSubstr("--no-lanes"));
  client::Session misspelt(Over("lame"), "test");
  EXPECT_THAT(Greet(misspelt).ToString(), HasSubstr("must be auto, grpc or lane"));
}

TEST_F(LaneTest, TogetherTheyTakeASixteenthOfTheMemoryAtMost) {
  coordinator_options_.limits.memory_bytes = 20 * sizeof(lane::Memory);
  Restart();
  RawLane first(connection_);
  ASSERT_TRUE(first.Open());
  client::Session second(Over("lane"), "test");
  EXPECT_THAT(Greet(second).ToString(), HasSubstr("--memory"));
}

TEST_F(LaneTest, OnlyTheTicketOfTheLastOfferGetsOne) {
  RawLane raw(connection_);
  EXPECT_THAT(raw.Ask(v1::LANE_REQUEST_TAKE).refusal(), HasSubstr("offered no lane"));
  const v1::LaneReply old = raw.Ask(v1::LANE_REQUEST_OFFER);
  const v1::LaneReply offer = raw.Ask(v1::LANE_REQUEST_OFFER);
  EXPECT_FALSE(ConnectUnix(lane::AbstractAddress(old.name())).valid());
  raw.Present(lane::AbstractAddress(offer.name()), old.ticket());
  EXPECT_THAT(raw.Ask(v1::LANE_REQUEST_TAKE).refusal(), HasSubstr("ticket"));
  EXPECT_EQ(server_->lanes(), 0);
}

TEST_F(LaneTest, AnOfferIsAlsoBesideTheDaemonsSocketAndLeavesNoFile) {
  RawLane raw(connection_);
  const v1::LaneReply offer = raw.Ask(v1::LANE_REQUEST_OFFER);
  const std::string path = lane::PathAddress(options_.listen.substr(5), offer.name());
  const FileDescriptor silent_stranger = ConnectUnix(path);
  raw.Present(path, offer.ticket());
  EXPECT_TRUE(raw.Ask(v1::LANE_REQUEST_TAKE).granted());
  EXPECT_FALSE(std::filesystem::exists(path));
  ASSERT_TRUE(ListenUnix(path, 0600).valid());  // As a daemon that was killed would leave it.
  Restart();
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(LaneTest, TheLimitOnAMessageHoldsOnItToo) {
  options_.max_message_bytes = 1000;
  Restart();
  client::Session session(Over("lane"), "test");
  ASSERT_OK(Greet(session));
  step_.Open(1, Tokens(1000, 7));
  EXPECT_EQ(session.Send(step_, reply_, kPatience).code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(coordinator_->GetUsage().requests, 0);
}

TEST_F(LaneTest, ItsMemoryCannotBeResizedAndABrokenRuleClosesIt) {
  for (const uint32_t size : {uint32_t{lane::kCapacity + 1}, 3U}) {
    RawLane raw(connection_);
    ASSERT_TRUE(raw.Open());
    EXPECT_NE(ftruncate(raw.file.get(), 0), 0);
    EXPECT_NE(ftruncate(raw.file.get(), 1 << 30), 0);
    raw.Post("\xff\xff\xff", size);
    EXPECT_TRUE(Eventually([&] { return raw.closed() && server_->lanes() == 0; }));
  }
}

TEST_F(LaneTest, AClientThatWritesNonsenseOrStopsHarmsOnlyItself) {
  client::Session bystander(Over("lane"), "bystander");
  ASSERT_OK(Greet(bystander));
  RawLane stopped(connection_);
  ASSERT_TRUE(stopped.Open());
  stopped.Post("", lane::kOnStream);
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    RawLane raw(connection_);
    ASSERT_TRUE(raw.Open());
    for (int i = 0; i < 20; ++i) raw.Misbehave([&](int bound) { return random() % bound; });
    ASSERT_THAT(DraftForLoop(bystander), ElementsAre(13, 14, 15));
  }
  EXPECT_TRUE(Eventually([&] { return server_->lanes() == 2; }));
  Stop();
}

}  // namespace
}  // namespace draftd::test
