// Tells who is calling, from a token or a client certificate.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/tenants.h"

namespace grpc {
class ServerContext;
}  // namespace grpc

namespace draftd::rpc {

// Thread-safe. As it is first made, it takes every call for kAnyone's.
class Credentials {
 public:
  // docs/security.md gives the format.
  static absl::StatusOr<Credentials> Parse(const std::string& json);

  // The caller lasts as long as this. A token, if there is one, decides.
  absl::StatusOr<const Caller*> Identify(const grpc::ServerContext& context) const;
  bool required() const { return !by_token_hash_.empty() || !by_common_name_.empty(); }

 private:
  std::map<std::string, Caller> by_token_hash_;
  std::map<std::string, Caller> by_common_name_;
};

}  // namespace draftd::rpc
