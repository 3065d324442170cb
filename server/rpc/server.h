// The gRPC server: draftd's services, health and reflection on one address.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"
#include "server/ops/snapshots.h"
#include "server/rpc/server_options.h"

namespace draftd::rpc {

// Serves from Start until it is destroyed. Then calls in progress get a moment to finish, and the
// streams that remain are cancelled.
class Server {
 public:
  // The engine, and the snapshots if there are any, must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Engine& engine, const ServerOptions& options,
                                                       ops::Snapshots* snapshots = nullptr);
  virtual ~Server() = default;

  // What a client connects to, with the real port.
  virtual std::string address() const = 0;
  virtual int64_t calls() const = 0;
  // What health checks are told. Calls are taken either way.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace draftd::rpc
