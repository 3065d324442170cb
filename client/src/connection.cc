#include "draftd/connection.h"

#include <grpcpp/create_channel.h>

#include "base/grpc_lifetime.h"
#include "base/mutex.h"
#include "client/src/unary_call.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A machine's web proxy is no way to a daemon, and must not see the tokens.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);

  // Retries keep a copy of each message, and a late draft is of no use.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Connection::Shared {
  Mutex mutex;
  std::shared_ptr<grpc::Channel> channel ABSL_GUARDED_BY(mutex);
};

Connection::Connection(const std::string& address, std::chrono::milliseconds timeout)
    : address_(address), shared_(std::make_shared<Shared>()), timeout_(timeout) {}

std::shared_ptr<grpc::Channel> Connection::channel() const {
  const MutexLock lock(shared_->mutex);
  // A channel that has failed reconnects only while some thread polls it, which none does if its
  // calls fail at once. So it would stay down long after the daemon was back.
  if (!shared_->channel || shared_->channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    shared_->channel = MakeChannel(address_);
  }
  return shared_->channel;
}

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
