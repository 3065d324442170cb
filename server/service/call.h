// One call in progress, as a service sees it, whatever carries it. A unary call is a stream of one
// message each way.
#pragma once

#include <google/protobuf/message.h>

#include "absl/status/status.h"
#include "server/core/tenants.h"

namespace draftd::service {

// One thread may read while another writes.
class Call {
 public:
  virtual ~Call() = default;

  // False at the end of the stream, and from the first message that is refused. The call then ends
  // with that refusal, whatever its handler returns.
  virtual bool Read(google::protobuf::Message& message) = 0;
  // Waits while the caller is not reading. False if it has gone.
  virtual bool Write(const google::protobuf::Message& message) = 0;

  virtual const Caller& caller() const = 0;
  // Whether the caller has given up. It does not wait.
  virtual bool Cancelled() = 0;
  // Whether the call came over a Unix socket, which proves that its caller is on this host.
  virtual bool on_unix_socket() const = 0;
};

inline absl::Status NoMessage() { return absl::InvalidArgumentError("the call has no message"); }

}  // namespace draftd::service
