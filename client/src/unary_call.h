// Makes a call of one message each way, with a connection's credentials and timeout.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include "base/status_macros.h"
#include "client/transport/call_status.h"
#include "draftd/connection.h"

namespace draftd::client {

// Calls a unary method of a generated stub, within the connection's timeout.
template <typename Stub, typename Request, typename Reply>
absl::StatusOr<Reply> UnaryCall(const Connection& connection,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Reply*),
                                const Request& request) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + connection.timeout());
  Stub stub(connection.Prepare(context));
  Reply reply;
  DRAFTD_RETURN_IF_ERROR(
      CallStatus(connection.address(), (stub.*method)(&context, request, &reply)));
  return reply;
}

}  // namespace draftd::client
