#include "server/transport/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/grpc_lifetime.h"
#include "draftd/v1/draftd.grpc.pb.h"
#include "draftd/v1/mask.grpc.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "server/transport/grpc/acceptor.h"
#include "server/transport/grpc/address.h"
#include "server/transport/grpc/listener.h"
#include "server/transport/grpc/routes.h"
#include "server/transport/grpc/tls.h"

namespace draftd::transport {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(250);

absl::Status CheckExposure(const Address& address, const ServerOptions& options) {
  if (!address.path.empty() || options.allow_insecure) return absl::OkStatus();
  const bool checks_callers = !options.credentials.empty() || !options.tls_client_ca.empty();
  if (checks_callers && (address.is_local() || !options.tls_certificate.empty())) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat(address.is_local() ? "other users of this host" : "other machines",
                   " could read prompts and corpora at ", absl::CHexEscape(options.listen),
                   address.is_local() ? ": leave out --listen for a private socket, or give"
                                      : ": give --tls-cert with",
                   " --credentials or --tls-client-ca, or else --allow-insecure"));
}

void SetLimits(const ServerOptions& options, grpc::ServerBuilder& builder) {
  constexpr int kMinute = 60'000;
  // A machine that has vanished would hold its streams for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kMinute);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kMinute);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  // gRPC checks that limit only once it has all of a message. Past its quota it cancels streams.
  grpc::ResourceQuota quota;
  builder.SetResourceQuota(quota.Resize(options.max_buffered_bytes));
  // Neither bounds what a message inflates to.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Coordinator& coordinator, ServerOptions options, service::Credentials credentials,
             Snapshots* snapshots)
      : options_(std::move(options)),
        lanes_(coordinator, {options_.lanes, options_.socket_mode}),
        routes_(coordinator, snapshots, lanes_, options_, std::move(credentials)),
        acceptor_(builder_, std::bind_front(&Routes::Handle, &routes_)) {}

  ~GrpcServer() override {
    if (!server_) return;
    listener_->Stop();
    server_->GetHealthCheckService()->Shutdown();
    lanes_.Stop();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    acceptor_.Join();
  }

  absl::Status Listen(const Address& address, const ServerOptions& options) {
    DRAFTD_ASSIGN_OR_RETURN(tls_, TlsSettings(options));
    DRAFTD_ASSIGN_OR_RETURN(listener_, Listener::Open(address, options.socket_mode));
    DRAFTD_RETURN_IF_ERROR(lanes_.Start(address.path));
    // gRPC has no other way to be given a connection that needs TLS.
    intake_ = builder_.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, tls_);
    SetLimits(options, builder_);
    // Reflection lists only services that are registered, and the acceptor's are not. These stand
    // in for them, under a host name that no call has.
    for (const auto& service : listed_) {
      builder_.RegisterService("reflection.invalid", service.get());
    }
    server_ = builder_.BuildAndStart();
    if (!server_) return absl::InternalError("gRPC's server did not start");
    acceptor_.Start();
    SetServing(true);
    const auto hand_over = [this](int connection) {
      Intake::NewConnectionParameters parameters = {.fd = connection};
      intake_->HandleNewConnection(&parameters);
    };
    const auto report = [this](const absl::Status& problem) {
      if (options_.on_failed_call) options_.on_failed_call(problem);
    };
    listener_->Start({hand_over, report});
    return absl::OkStatus();
  }

  std::string address() const override { return listener_->address(); }
  int64_t calls() const override { return routes_.calls(); }
  int64_t lanes() const override { return lanes_.count(); }

  void SetServing(bool serving) override {
    for (const char* service :
         {"", v1::Drafter::service_full_name(), v1::Corpora::service_full_name(),
          v1::Masker::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(service, serving);
    }
  }

 private:
  using Intake = grpc::experimental::ExternalConnectionAcceptor;

  const ServerOptions options_;
  std::unique_ptr<Listener> listener_;
  std::shared_ptr<grpc::ServerCredentials> tls_;
  grpc::ServerBuilder builder_;
  Lanes lanes_;
  Routes routes_;
  Acceptor acceptor_;
  const std::unique_ptr<grpc::Service> listed_[3] = {std::make_unique<v1::Drafter::Service>(),
                                                     std::make_unique<v1::Corpora::Service>(),
                                                     std::make_unique<v1::Masker::Service>()};
  std::unique_ptr<Intake> intake_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Coordinator& coordinator,
                                                      const ServerOptions& options,
                                                      Snapshots* snapshots) {
  DRAFTD_ASSIGN_OR_RETURN(const Address address, Address::Parse(options.listen));
  DRAFTD_RETURN_IF_ERROR(CheckExposure(address, options));
  if (options.max_buffered_bytes / 2 < static_cast<size_t>(options.max_message_bytes)) {
    return absl::InvalidArgumentError(
        "--max-buffered-bytes must be at least twice --max-message-bytes");
  }
  service::Credentials credentials;
  if (!options.credentials.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(const std::string json, ReadFile(options.credentials));
    DRAFTD_ASSIGN_OR_RETURN(credentials, service::Credentials::Parse(json));
  }
  KeepGrpcRunning();
  grpc::EnableDefaultHealthCheckService(true);
  // That service brings no descriptor, and reflection knows only those that are linked in.
  grpc::health::v1::HealthCheckRequest::descriptor();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server =
      std::make_unique<GrpcServer>(coordinator, options, std::move(credentials), snapshots);
  DRAFTD_RETURN_IF_ERROR(server->Listen(address, options));
  return server;
}

}  // namespace draftd::transport
