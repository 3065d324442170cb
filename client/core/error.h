// Errors in the client core. It cannot use absl::Status, since it is also built into the Python
// extension, which must install with nothing but a compiler.
#pragma once

#include <cstdint>
#include <string>

namespace draftd::client::core {

// gRPC's status codes. Those that are not named here can occur too.
enum class Code : int32_t {
  kOk = 0,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

struct Error {
  bool ok() const { return code == Code::kOk; }
  bool operator==(const Error&) const = default;

  Code code = Code::kOk;
  std::string message;  // It never holds tokens.
};

}  // namespace draftd::client::core
