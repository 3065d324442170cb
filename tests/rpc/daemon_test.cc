// The client library against the server, over gRPC.
#include "tests/support/daemon_test.h"

#include <grpcpp/generic/generic_stub.h>

#include "client/src/unary_call.h"
#include "draftd/corpus_load.h"
#include "draftd/v1/draftd.grpc.pb.h"
#include "server/transport/grpc/socket_file.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

TEST_F(DaemonTest, EverySectionAndOptionCrossesTheWire) {
  client::Session session(connection_, "test");
  v1::Open& open = step_.Open(UINT64_MAX, kLoop);
  open.add_stop_tokens(16);
  open.mutable_options()->set_policy(v1::POLICY_NGRAM);
  step_.Fork(2, UINT64_MAX);
  step_.Fork(3, UINT64_MAX);
  step_.Truncate(2, 6);
  step_.Append(2, 6, Tokens{12});
  step_.Draft(UINT64_MAX, {.max_draft = 8, .provisional = Tokens{13}});
  step_.Draft(2, {.max_draft = 8, .tokens_left = 2});
  step_.Draft(3, {.max_draft = 8});
  step_.message().mutable_drafts()->set_threshold(9);
  step_.Close(3);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  ASSERT_OK(reply_.FirstError());
  EXPECT_THAT(reply_.drafts()[0].tokens, ElementsAre(14, 15));
  EXPECT_EQ(reply_.drafts()[0].match_length, 3);
  EXPECT_EQ(reply_.drafts()[0].source, v1::SOURCE_PROMPT);
  EXPECT_THAT(reply_.drafts()[1].tokens, ElementsAre(13));
  EXPECT_THAT(reply_.drafts()[2].tokens, ElementsAre(13, 14));

  EXPECT_EQ(connection_.ReadHistory(session.client_id(), 2).value(),
            (Tokens{11, 12, 13, 14, 15, 16, 12}));
  EXPECT_THAT(connection_.ReadHistory(session.client_id(), 3).status(),
              StatusIs(StatusCode::kNotFound, "request 3"));
  v1::InspectRequest inspect;
  inspect.set_client_id(session.client_id());
  const v1::InspectReply found = connection_.Inspect(inspect).value();
  ASSERT_EQ(found.requests_size(), 2);
  EXPECT_EQ(found.requests(0).length(), 7);
  EXPECT_EQ(found.requests(0).last_match_length(), 1);
  EXPECT_EQ(found.clients(0).bytes(), found.used_bytes());
}

TEST_F(DaemonTest, BlendsColumnsCrossTheWireBesideAnExactRow) {
  client::Session session(connection_, "test");
  step_.Open(1, kLoop);
  for (const uint64_t id : {2, 3}) {
    step_.Open(id, kLoop).mutable_options()->set_policy(v1::POLICY_BLEND);
  }
  for (const uint64_t id : {1, 2, 3}) step_.Draft(id);
  v1::Drafts& drafts = *step_.message().mutable_drafts();
  for (const float cost : {1.0F, 1.0F, 0.0F}) drafts.add_draft_cost(cost);
  drafts.set_token_budget(2);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_THAT(reply_.drafts()[0].parents, ElementsAre(-1, 0, 1));
  EXPECT_THAT(reply_.drafts()[0].probabilities, ElementsAre(0, 0, 0));
  EXPECT_THAT(reply_.drafts()[1].tokens, ElementsAre());
  EXPECT_THAT(reply_.drafts()[2].tokens, ElementsAre(13, 14));
  EXPECT_GT(reply_.drafts()[2].probabilities[1], 0);
}

TEST_F(DaemonTest, UnaryCallTakesTheDaemonsDefaults) {
  step_.Open(1, kLoop);
  step_.Draft(1);
  step_.message().set_client_id("unary");
  const auto reply =
      client::UnaryCall(connection_, &v1::Drafter::Stub::Step, step_.message()).value();
  EXPECT_THAT(reply.drafts().tokens(), ElementsAre(13, 14, 15));
  const v1::GetInfoReply info = connection_.GetInfo().value();
  EXPECT_EQ(reply.instance_id(), info.instance_id());
  EXPECT_EQ(info.defaults().max_draft(), 3);
  EXPECT_GE(info.limits().max_request_tokens(), 1 << 20);
}

TEST_F(DaemonTest, StreamOutlivesRefusedStepsAndRows) {
  client::Session session(connection_, "test");
  step_.Open(1, kLoop);
  step_.message().mutable_appends()->add_ids(1);
  EXPECT_THAT(session.Send(step_, reply_, kPatience),
              StatusIs(StatusCode::kInvalidArgument, "unequal"));

  step_.Clear();
  step_.Open(1, kLoop);
  step_.Open(2, kLoop).mutable_options()->set_policy(static_cast<v1::Policy>(99));
  step_.Append(1, 12, Tokens{13});
  step_.Draft(1);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_THAT(reply_.FirstError(), StatusIs(StatusCode::kInvalidArgument, "policy"));
  ASSERT_EQ(reply_.message().errors_size(), 2);
  EXPECT_EQ(reply_.message().errors(1).section(), v1::RowError::SECTION_APPENDS);
  EXPECT_EQ(reply_.message().errors(1).length(), 8);
  EXPECT_THAT(reply_.drafts()[0].tokens, ElementsAre(13, 14, 15));
}

TEST_F(DaemonTest, OversizedMessageIsRefusedAndTheSessionGoesOn) {
  options_.max_message_bytes = 1000;
  Restart();
  client::Session session(connection_, "test");
  step_.Open(1, Tokens(1000, 1));
  EXPECT_THAT(session.Send(step_, reply_, kPatience),
              StatusIs(StatusCode::kResourceExhausted, "1000"));
  step_.Clear();
  EXPECT_OK(session.Send(step_, reply_, kPatience));
}

TEST_F(DaemonTest, RestartShowsInTheInstanceIdAndRequestsAreGone) {
  client::Session session(connection_, "test");
  step_.Open(1, kLoop);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  const uint64_t first_instance = reply_.message().instance_id();

  Stop();
  step_.Clear();
  step_.Draft(1);
  EXPECT_EQ(session.Send(step_, reply_, kPatience).code(), StatusCode::kUnavailable);
  Restart();

  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_NE(reply_.message().instance_id(), first_instance);
  EXPECT_THAT(reply_.FirstError(), StatusIs(StatusCode::kNotFound, "request 1"));

  step_.Open(1, kLoop);
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_THAT(reply_.drafts()[0].tokens, ElementsAre(13, 14, 15));
}

TEST_F(DaemonTest, SilentDaemonCostsOneTimeout) {
  Stop();
  transport::SocketFile file(options_.listen, 0600);
  const FileDescriptor listener = file.Listen().value();
  client::Session session(connection_, "test");
  EXPECT_EQ(session.Send(step_, reply_, std::chrono::milliseconds(20)).code(),
            StatusCode::kDeadlineExceeded);
}

// gRPC aborts the process over an operation that is started twice.
TEST_F(DaemonTest, LoadThatHasEndedAnswersEveryLaterCallWithAnError) {
  v1::LoadRequest header;
  header.set_name("c");
  client::CorpusLoad refused(connection_, header, kPatience);
  absl::Status status;
  while (status.ok()) status = refused.Add({}, Tokens(1 << 16, -1));
  EXPECT_THAT(status, StatusIs(absl::StatusCode::kInvalidArgument, "document 1"));
  EXPECT_EQ(refused.Add({}, Tokens(1 << 16, 1)), status);
  EXPECT_EQ(refused.Commit().status(), status);

  client::CorpusLoad committed(connection_, header, kPatience);
  ASSERT_OK(committed.Commit().status());
  EXPECT_THAT(committed.Commit().status(),
              StatusIs(absl::StatusCode::kFailedPrecondition, "committed"));
}

TEST_F(DaemonTest, HalvesOfASendMayComeOutOfTurn) {
  client::Session session(connection_, "test");
  const client::Deadline deadline = client::Clock::now() + kPatience;
  EXPECT_THAT(session.Await(reply_, deadline),
              StatusIs(absl::StatusCode::kFailedPrecondition, "no step"));
  session.Start(step_);
  session.Start(step_);
  ASSERT_OK(session.Await(reply_, deadline));
  EXPECT_EQ(reply_.message().sequence(), 2);
}

TEST_F(DaemonTest, EndOfASessionClosesItsRequests) {
  {
    client::Session session(connection_, "test");
    step_.Open(1, kLoop);
    ASSERT_OK(session.Send(step_, reply_, kPatience));
    EXPECT_GT(coordinator_->GetTotals().used_bytes, 0);
  }
  server_ = nullptr;
  EXPECT_EQ(coordinator_->GetTotals().used_bytes, 0);
}

TEST_F(DaemonTest, ReflectionListsTheServices) {
  grpc::ClientContext context;
  grpc::GenericStub stub(connection_.Prepare(context));
  grpc::CompletionQueue queue;
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  const auto call = stub.PrepareCall(
      &context, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", &queue);
  call->StartCall(this);
  ASSERT_TRUE(await());
  const grpc::Slice list_services("\x3a\x01*");
  call->Write(grpc::ByteBuffer(&list_services, 1), this);
  ASSERT_TRUE(await());
  grpc::ByteBuffer buffer;
  call->Read(&buffer, this);
  ASSERT_TRUE(await());
  grpc::Slice reply;
  ASSERT_TRUE(buffer.DumpToSingleSlice(&reply).ok());
  EXPECT_THAT(std::string(reply.begin(), reply.end()), ::testing::HasSubstr("draftd.v1.Drafter"));
  context.TryCancel();
}

}  // namespace
}  // namespace draftd::test
