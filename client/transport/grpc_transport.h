// Steps over gRPC, for the C++ client. Python has a transport of its own, on grpcio.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "client/core/transport.h"
#include "draftd/connection.h"

namespace draftd::client {

// gRPC moves bytes only while some thread waits for them. This says who does, after Receive has
// timed out.
enum class LateReplies : uint8_t {
  kLeftToCaller,  // Nobody, until the next Receive.
  kWatched,       // A background thread, which also notes when the reply came.
};

// A StepStream call on the connection, and a lane beside it if the connection's choice allows.
std::unique_ptr<core::Transport> MakeTransport(Connection connection, LateReplies late);

inline absl::Status ToStatus(const core::Error& error) {
  return {static_cast<absl::StatusCode>(error.code), error.message};
}

}  // namespace draftd::client
