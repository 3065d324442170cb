// The callers that a daemon knows. It tells who is calling, from a token or a client certificate.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/tenants.h"

namespace draftd::service {

// What a call came with.
struct Identity {
  std::optional<std::string> authorization;  // The header of that name.
  std::vector<std::string> common_names;     // Of a certificate that TLS has verified.
};

// Thread-safe. As it is first made, it takes every call for kAnyone's.
class Credentials {
 public:
  // docs/security.md gives the format. An error says which entry is wrong, and how.
  static absl::StatusOr<Credentials> Parse(const std::string& json);

  // The caller lasts as long as this. A token, if there is one, decides.
  absl::StatusOr<const Caller*> Identify(const Identity& identity) const;
  bool required() const { return !by_token_hash_.empty() || !by_common_name_.empty(); }

 private:
  absl::Status Add(Caller caller, const std::string& token_hash, const std::string& common_name);

  std::map<std::string, Caller> by_token_hash_;
  std::map<std::string, Caller> by_common_name_;
};

}  // namespace draftd::service
