// Turns the protocol's errors into statuses.
#pragma once

#include "absl/status/status.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd::client {

// Never OK, whatever code the daemon sent.
inline absl::Status FromWire(const v1::Error& error) {
  return {
      error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code()),
      error.message()};
}

}  // namespace draftd::client
