#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/grpc_lifetime.h"
#include "server/rpc/address.h"
#include "server/rpc/corpora_service.h"
#include "server/rpc/drafter_service.h"
#include "server/rpc/mask_service.h"

namespace draftd::rpc {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(250);

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Transport(const ServerOptions& options) {
  if (options.tls_certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  auto& pair = tls.pem_key_cert_pairs.emplace_back();
  DRAFTD_ASSIGN_OR_RETURN(pair.cert_chain, ReadFile(options.tls_certificate));
  DRAFTD_ASSIGN_OR_RETURN(pair.private_key, ReadFile(options.tls_key));
  if (!options.tls_client_ca.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadFile(options.tls_client_ca));
    tls.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(tls);
}

absl::Status CheckExposure(const Address& address, const ServerOptions& options) {
  const bool guarded = !options.tls_certificate.empty() &&
                       (!options.credentials.empty() || !options.tls_client_ca.empty());
  if (address.is_local() || guarded || options.allow_insecure) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "other machines could read and change corpora at ", absl::CHexEscape(options.listen),
      ": give --tls-cert with --credentials or --tls-client-ca, or else --allow-insecure"));
}

void SetLimits(const ServerOptions& options, grpc::ServerBuilder& builder) {
  constexpr int kMinute = 60'000;
  // Otherwise a second daemon binds the same port, and takes half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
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
  GrpcServer(Engine& engine, const ServerOptions& options, Credentials credentials,
             ops::Snapshots* snapshots)
      : gate_{std::move(credentials), Slots(options.max_calls), options.on_failed_call},
        drafter_(gate_, engine, options, builder_),
        corpora_(gate_, engine.corpora(), snapshots),
        masker_(gate_, engine.masking()) {}

  ~GrpcServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    drafter_.Join();
  }

  absl::Status Listen(const Address& address, const ServerOptions& options) {
    // gRPC replaces whatever socket is there, which is right only if its daemon is dead.
    if (!address.path.empty()) {
      DRAFTD_ASSIGN_OR_RETURN(socket_lock_, LockFile(address.path + ".lock", options.listen));
    }
    DRAFTD_ASSIGN_OR_RETURN(const auto transport, Transport(options));
    int port = 0;
    builder_.AddListeningPort(options.listen, transport, &port);
    SetLimits(options, builder_);
    builder_.RegisterService(&drafter_);
    builder_.RegisterService(&corpora_);
    builder_.RegisterService(&masker_);
    // With chmod afterwards, the socket would be open to others for a moment.
    const mode_t old_mask = umask(~options.socket_mode & 0777);
    server_ = builder_.BuildAndStart();
    umask(old_mask);
    if (!server_) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", absl::CHexEscape(options.listen),
          options.tls_certificate.empty() ? "" : ", or cannot use the TLS certificate and key"));
    }
    drafter_.Start();
    SetServing(true);
    address_ = address.path.empty() ? absl::StrCat(address.host, ":", port) : options.listen;
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }
  int64_t calls() const override { return gate_.calls.used(); }

  void SetServing(bool serving) override {
    for (const char* service :
         {"", DrafterService::kName, CorporaService::kName, MaskService::kName}) {
      server_->GetHealthCheckService()->SetServingStatus(service, serving);
    }
  }

 private:
  FileDescriptor socket_lock_;
  grpc::ServerBuilder builder_;
  Gate gate_;
  DrafterService drafter_;
  CorporaService corpora_;
  MaskService masker_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine, const ServerOptions& options,
                                                      ops::Snapshots* snapshots) {
  DRAFTD_ASSIGN_OR_RETURN(const Address address, Address::Parse(options.listen));
  DRAFTD_RETURN_IF_ERROR(CheckExposure(address, options));
  if (options.max_buffered_bytes / 2 < static_cast<size_t>(options.max_message_bytes)) {
    return absl::InvalidArgumentError(
        "--max-buffered-bytes must be at least twice --max-message-bytes");
  }
  Credentials credentials;
  if (!options.credentials.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(const std::string json, ReadFile(options.credentials));
    DRAFTD_ASSIGN_OR_RETURN(credentials, Credentials::Parse(json));
  }
  KeepGrpcRunning();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<GrpcServer>(engine, options, std::move(credentials), snapshots);
  DRAFTD_RETURN_IF_ERROR(server->Listen(address, options));
  return server;
}

}  // namespace draftd::rpc
