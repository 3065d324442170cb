// The conversation behind masking in place, and the record of what the daemon may still write.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/src/daemon_process.h"
#include "client/transport/async_stream.h"
#include "draftd/v1/mask.pb.h"

namespace draftd::client {

// At most one call is ever unanswered, so a stalled daemon holds one buffer, and costs one timeout.
// It has no CUDA in it. Not thread-safe.
class InPlaceCaller {
 public:
  InPlaceCaller(const Connection& connection, v1::InPlaceRequest::Registration registration);

  // Registers if need be. OK if a call can be made.
  absl::Status Prepare(Deadline deadline);

  // Does not wait if the daemon is not ready for it. Afterwards, see MayBeWritten.
  absl::Status Call(const v1::InPlaceRequest& request, v1::MaskReply& reply, Deadline deadline);

  // Whether a call on this buffer went unanswered, and the daemon that has it is still there.
  bool MayBeWritten(uint32_t buffer);

 private:
  struct Orphan {
    uint32_t buffer;
    DaemonProcess daemon;
  };

  // For the reply that is owed, if one is.
  absl::Status Await(v1::MaskReply& reply, Deadline deadline);

  const Connection connection_;
  v1::InPlaceRequest registration_;
  std::optional<DaemonProcess> daemon_;
  std::unique_ptr<AsyncStream<v1::InPlaceRequest, v1::MaskReply>> stream_;
  bool reply_owed_ = false;
  std::optional<uint32_t> lent_;  // The buffer of the call whose reply is owed.
  std::vector<Orphan> orphans_;   // Calls whose stream broke.
  absl::Status last_failure_;
  Deadline next_attempt_;
};

}  // namespace draftd::client
