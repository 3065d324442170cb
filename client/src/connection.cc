#include "draftd/connection.h"

#include <grpcpp/create_channel.h>

#include "client/src/unary_call.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A machine's web proxy is no way to a daemon, and must not see the tokens.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // By default gRPC backs off for up to two minutes, long after a daemon has restarted.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Retries keep a copy of each message, and a late draft is of no use.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

Connection::Connection(const std::string& address, std::chrono::milliseconds timeout)
    : channel_(MakeChannel(address)), timeout_(timeout) {}

absl::StatusOr<v1::GetInfoReply> Connection::GetInfo() const {
  return UnaryCall(*this, &v1::Drafter::Stub::GetInfo, v1::GetInfoRequest());
}

absl::StatusOr<v1::InspectReply> Connection::Inspect(const v1::InspectRequest& request) const {
  return UnaryCall(*this, &v1::Drafter::Stub::Inspect, request);
}

absl::StatusOr<std::vector<int32_t>> Connection::ReadHistory(const std::string& client_id,
                                                             uint64_t id) const {
  v1::ReadHistoryRequest request;
  request.set_client_id(client_id);
  request.set_id(id);
  DRAFTD_ASSIGN_OR_RETURN(const auto reply,
                          UnaryCall(*this, &v1::Drafter::Stub::ReadHistory, request));
  return std::vector<int32_t>(reply.tokens().begin(), reply.tokens().end());
}

absl::StatusOr<v1::ListReply> Connection::ListCorpora() const {
  return UnaryCall(*this, &v1::Corpora::Stub::List, v1::ListRequest());
}

absl::Status Connection::DropCorpus(const std::string& name) const {
  v1::DropRequest request;
  request.set_name(name);
  return UnaryCall(*this, &v1::Corpora::Stub::Drop, request).status();
}

}  // namespace draftd::client
