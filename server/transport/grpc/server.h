// The gRPC server: draftd's services, health and reflection on one address.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/coordinator/coordinator.h"
#include "server/snapshot/snapshots.h"
#include "server/transport/grpc/server_options.h"

namespace draftd::transport {

// Serves from Start until it is destroyed. Then calls in progress get a moment to finish, and the
// streams that remain are cancelled.
class Server {
 public:
  // The coordinator, and the snapshots if there are any, must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Coordinator& coordinator,
                                                       const ServerOptions& options,
                                                       Snapshots* snapshots = nullptr);
  virtual ~Server() = default;

  // What a client connects to, with the real port.
  virtual std::string address() const = 0;
  virtual int64_t calls() const = 0;
  virtual int64_t lanes() const = 0;  // Those of the calls that have one.
  // What health checks are told. Calls are taken either way.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace draftd::transport
