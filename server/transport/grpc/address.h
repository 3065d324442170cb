// The address that the daemon listens on.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace draftd::transport {

struct Address {
  // "unix:PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(const std::string& text);

  // Whether only this machine can reach it. A name other than localhost is not looked up.
  bool is_local() const;

  std::string path;  // Empty for TCP.
  std::string host;
};

}  // namespace draftd::transport
