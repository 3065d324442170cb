// Takes each gRPC call to its service's function, once it has passed the checks that all share.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/service/corpora_service.h"
#include "server/service/drafter_service.h"
#include "server/service/mask_service.h"
#include "server/transport/grpc/grpc_call.h"
#include "server/transport/grpc/server_options.h"
#include "server/transport/lane/lanes.h"

namespace draftd::transport {

// Thread-safe.
class Routes {
 public:
  // `snapshots` may be null. All must outlive this.
  Routes(Coordinator& coordinator, Snapshots* snapshots, Lanes& lanes, const ServerOptions& options,
         service::Credentials credentials);

  // Checks the caller's credential and the limit on calls, and then runs the call to its end.
  absl::Status Handle(GrpcCall& call);

  int64_t calls() const { return calls_.used(); }

 private:
  struct Route {
    std::function<absl::Status(service::Call&)> handler;
    Slots* polling = nullptr;  // For a stream that may wait on a busy core.
  };

  absl::Status Run(GrpcCall& call);
  absl::Status StepStream(service::Call& call);

  Coordinator& coordinator_;
  Lanes& lanes_;
  const ServerOptions& options_;
  const service::Credentials credentials_;
  Slots calls_{options_.max_calls};
  Slots polling_steps_{options_.polling_streams};
  Slots polling_echoes_{options_.polling_streams};
  service::DrafterService drafter_;
  service::CorporaService corpora_;
  std::map<std::string, Route> routes_;
};

}  // namespace draftd::transport
