#include "draftd/connection.h"

#include <grpcpp/create_channel.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/grpc_lifetime.h"
#include "base/mutex.h"
#include "client/src/unary_call.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {
namespace {

// gRPC reads a path as part of a URI.
std::string TargetOf(const std::string& address) {
  if (!address.starts_with("unix:")) return address;
  return absl::StrReplaceAll(address, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
}

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address,
                                           const Credentials& credentials) {
  KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A machine's web proxy is no way to a daemon, and must not see the tokens.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Retries keep a copy of each message, and a late draft is of no use.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const bool plain =
      credentials.authority.empty() && credentials.certificate.empty() && credentials.key.empty();
  return grpc::CreateCustomChannel(
      TargetOf(address),
      plain
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({credentials.authority, credentials.key, credentials.certificate}),
      arguments);
}

absl::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

// gRPC aborts the process over a header that is not printable.
void AddHeader(const char* name, std::string value, grpc::ClientContext& context) {
  std::ranges::replace_if(value, std::not_fn(absl::ascii_isprint), '?');
  context.AddMetadata(name, value);
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromEnvironment() {
  Credentials credentials = {.token =
                                 std::string(absl::StripAsciiWhitespace(Variable("DRAFTD_TOKEN")))};
  for (const auto& [name, pem] : {std::pair{"DRAFTD_TLS_CA", &credentials.authority},
                                  {"DRAFTD_TLS_CERT", &credentials.certificate},
                                  {"DRAFTD_TLS_KEY", &credentials.key}}) {
    if (Variable(name).empty()) continue;
    DRAFTD_ASSIGN_OR_RETURN(*pem, ReadFile(std::string(Variable(name))));
    if (pem->empty()) return absl::InvalidArgumentError(absl::StrCat(name, " names an empty file"));
  }
  if (credentials.certificate.empty() != credentials.key.empty()) {
    return absl::InvalidArgumentError("DRAFTD_TLS_CERT and DRAFTD_TLS_KEY go together");
  }
  return credentials;
}

struct Connection::Shared {
  Mutex mutex;
  std::shared_ptr<grpc::Channel> channel ABSL_GUARDED_BY(mutex);
};

Connection::Connection(const std::string& address, std::chrono::milliseconds timeout,
                       Credentials credentials, std::string routing_key, std::string transport)
    : address_(address.empty() ? DefaultAddress() : address),
      credentials_(std::move(credentials)),
      routing_key_(std::move(routing_key)),
      transport_(std::move(transport)),
      shared_(std::make_shared<Shared>()),
      timeout_(timeout) {
  if (transport_.empty()) {
    transport_ = std::string(absl::StripAsciiWhitespace(Variable("DRAFTD_TRANSPORT")));
  }
}

std::shared_ptr<grpc::Channel> Connection::Prepare(grpc::ClientContext& context) const {
  if (!credentials_.token.empty()) {
    AddHeader("authorization", "Bearer " + credentials_.token, context);
  }
  if (!routing_key_.empty()) AddHeader("draftd-routing-key", routing_key_, context);
  const bool refused = !WhyNotToCall(address_).empty();
  const MutexLock lock(shared_->mutex);
  if (refused) {
    // The old channel would go on trying to connect. No socket can be at the new one's path, so the
    // call fails at once, and CallStatus says why.
    shared_->channel = nullptr;
    return MakeChannel("unix:/dev/null", {});
  }
  // A channel that has failed reconnects only while some thread polls it, which none does if its
  // calls fail at once. So it would stay down long after the daemon was back.
  if (!shared_->channel || shared_->channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    shared_->channel = MakeChannel(address_, credentials_);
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

absl::StatusOr<v1::ExplainReply> Connection::Explain(const v1::ExplainRequest& request) const {
  return UnaryCall(*this, &v1::Drafter::Stub::Explain, request);
}

absl::StatusOr<v1::ListReply> Connection::ListCorpora(const std::string& tenant) const {
  v1::ListRequest request;
  request.set_tenant(tenant);
  return UnaryCall(*this, &v1::Corpora::Stub::List, request);
}

absl::Status Connection::DropCorpus(const std::string& name, const std::string& tenant,
                                    v1::DropReply* reply) const {
  v1::DropRequest request;
  request.set_tenant(tenant);
  request.set_name(name);
  DRAFTD_ASSIGN_OR_RETURN(const auto dropped, UnaryCall(*this, &v1::Corpora::Stub::Drop, request));
  if (reply != nullptr) *reply = dropped;
  return absl::OkStatus();
}

absl::Status Connection::ExportCorpus(
    const v1::ExportRequest& request, std::chrono::seconds timeout,
    const std::function<absl::Status(const v1::LoadRequest&)>& sink) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  const auto reader = v1::Corpora::Stub(Prepare(context)).Export(&context, request);
  for (v1::LoadRequest message; reader->Read(&message);) DRAFTD_RETURN_IF_ERROR(sink(message));
  return CallStatus(address_, reader->Finish());
}

}  // namespace draftd::client
