#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/grpc_lifetime.h"
#include "server/rpc/corpora_service.h"
#include "server/rpc/drafter_service.h"
#include "server/rpc/mask_service.h"

namespace draftd::rpc {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(250);

bool IsUnix(const std::string& address) { return absl::StartsWith(address, "unix:"); }

// gRPC would take a missing port for 443, and a port past 65535 modulo 65536.
absl::Status CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (IsUnix(address) ? colon + 1 < address.size()
                      : colon != std::string::npos &&
                            absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= 65535) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("address \"", absl::CHexEscape(address), "\" is not unix:PATH or HOST:PORT"));
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Engine& engine, const ServerOptions& options)
      : drafter_(engine, options), corpora_(engine.corpora()), masker_(engine.masking()) {}

  ~GrpcServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  absl::Status Listen(const ServerOptions& options) {
    KeepGrpcRunning();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port);
    // Otherwise a second daemon binds the same port, and takes half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(options.max_message_bytes);
    builder.RegisterService(&drafter_);
    builder.RegisterService(&corpora_);
    builder.RegisterService(&masker_);
    server_ = builder.BuildAndStart();
    if (!server_) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", absl::CHexEscape(options.listen)));
    }
    for (const char* service : {v1::Drafter::service_full_name(), v1::Corpora::service_full_name(),
                                v1::Masker::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(service, true);
    }
    address_ = IsUnix(options.listen)
                   ? options.listen
                   : absl::StrCat(options.listen.substr(0, options.listen.rfind(':') + 1), port);
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }

 private:
  DrafterService drafter_;
  CorporaService corpora_;
  MaskService masker_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine,
                                                      const ServerOptions& options) {
  DRAFTD_RETURN_IF_ERROR(CheckAddress(options.listen));
  auto server = std::make_unique<GrpcServer>(engine, options);
  DRAFTD_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace draftd::rpc
