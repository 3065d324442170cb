#include "server/rpc/credentials.h"

#include <grpcpp/server_context.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/sha256.h"

namespace draftd::rpc {

absl::StatusOr<Credentials> Credentials::Parse(const std::string& json) {
  Credentials credentials;
  int number = 0;
  const auto wrong = [&](const char* cause) {
    return absl::InvalidArgumentError(absl::StrCat("credential ", number, ": ", cause));
  };
  const auto entries = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_array() || entries.empty()) {
    return absl::InvalidArgumentError("the credentials must be a JSON array that is not empty");
  }
  try {
    for (const nlohmann::json& entry : entries) {
      Caller caller = {absl::StrCat(++number), entry.at("tenants")};
      const std::string hash = absl::AsciiStrToLower(entry.value("token_sha256", ""));
      const std::string common_name = entry.value("common_name", "");
      if (caller.tenants.empty()) return wrong(R"(it has no tenants; "*" stands for all)");
      if (std::ranges::count(caller.tenants, "*") > 0) caller.tenants.clear();
      if (hash.empty() == common_name.empty()) {
        return wrong("it needs one of token_sha256 and common_name");
      }
      if (!hash.empty() &&
          (hash.size() != 64 || !std::ranges::all_of(hash, absl::ascii_isxdigit))) {
        return wrong("token_sha256 is not 64 hexadecimal digits");
      }
      auto& table = hash.empty() ? credentials.by_common_name_ : credentials.by_token_hash_;
      if (!table.emplace(hash + common_name, std::move(caller)).second) {
        return wrong("it is there twice");
      }
    }
  } catch (const nlohmann::json::exception& error) {
    return wrong(error.what());
  }
  return credentials;
}

absl::StatusOr<const Caller*> Credentials::Identify(const grpc::ServerContext& context) const {
  if (!required()) return &kAnyone;
  const auto& metadata = context.client_metadata();
  if (const auto header = metadata.find("authorization"); header != metadata.end()) {
    constexpr absl::string_view kScheme = "Bearer ";
    const absl::string_view value(header->second.data(), header->second.size());
    // By its hash, so the time that a lookup takes tells nothing of any token.
    const auto found = absl::StartsWithIgnoreCase(value, kScheme)
                           ? by_token_hash_.find(Sha256(value.substr(kScheme.size())))
                           : by_token_hash_.end();
    if (found != by_token_hash_.end()) return &found->second;
    return absl::UnauthenticatedError("the daemon does not know this token");
  }
  if (const auto peer = context.auth_context(); peer && peer->IsPeerAuthenticated()) {
    for (const grpc::string_ref& name : peer->FindPropertyValues("x509_common_name")) {
      const auto found = by_common_name_.find({name.data(), name.size()});
      if (found != by_common_name_.end()) return &found->second;
    }
  }
  return absl::UnauthenticatedError(
      "the daemon needs a token or a client certificate that it knows");
}

}  // namespace draftd::rpc
