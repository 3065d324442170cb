// The status of a call, for a client's user.
#pragma once

#include <string>

#include "base/escape.h"
#include "base/grpc_status.h"
#include "base/private_socket.h"

namespace draftd::client {

// Where a private socket was not called, it says why, which gRPC does not know.
inline absl::Status CallStatus(const std::string& address, const grpc::Status& status) {
  const std::string refusal = status.error_code() == grpc::UNAVAILABLE ? WhyNotToCall(address) : "";
  return refusal.empty() ? FromGrpc(status) : absl::UnavailableError(Escaped(refusal));
}

}  // namespace draftd::client
