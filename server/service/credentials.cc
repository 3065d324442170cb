#include "server/service/credentials.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/sha256.h"
#include "base/status_macros.h"

namespace draftd::service {
namespace {

using Json = nlohmann::json;

// The parser's own message would quote the file, where someone may have put a token by mistake.
absl::StatusOr<Json> ParseJson(const std::string& text) {
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const absl::string_view before = absl::string_view(text).substr(0, error.byte - 1);
    return absl::InvalidArgumentError(absl::StrCat("the credentials are not valid JSON, at line ",
                                                   1 + std::ranges::count(before, '\n')));
  } catch (const Json::out_of_range&) {
    return absl::InvalidArgumentError("the credentials hold a number that is too large");
  }
}

absl::Status CheckTypes(const Json& entry) {
  if (!entry.is_object()) return absl::InvalidArgumentError("it is not a JSON object");
  const auto tenants = entry.find("tenants");
  if (tenants == entry.end() || !tenants->is_array() || tenants->empty() ||
      !std::ranges::all_of(*tenants, &Json::is_string)) {
    return absl::InvalidArgumentError(
        R"(it has no tenants: "tenants" must be an array of names, and "*" stands for all)");
  }
  for (const char* key : {"token_sha256", "common_name"}) {
    if (entry.contains(key) && !entry[key].is_string()) {
      return absl::InvalidArgumentError(absl::StrCat(key, " must be a string"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Parse(const std::string& json) {
  DRAFTD_ASSIGN_OR_RETURN(const Json entries, ParseJson(json));
  if (!entries.is_array() || entries.empty()) {
    return absl::InvalidArgumentError("the credentials must be a JSON array that is not empty");
  }
  Credentials credentials;
  int number = 0;
  for (const Json& entry : entries) {
    ++number;
    absl::Status status = CheckTypes(entry);
    if (status.ok()) {
      status = credentials.Add({absl::StrCat(number), entry["tenants"]},
                               absl::AsciiStrToLower(entry.value("token_sha256", "")),
                               entry.value("common_name", ""));
    }
    if (!status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("credential ", number, ": ", status.message()));
    }
  }
  return credentials;
}

absl::Status Credentials::Add(Caller caller, const std::string& token_hash,
                              const std::string& common_name) {
  if (std::ranges::count(caller.tenants, "*") > 0) caller.tenants.clear();
  if (token_hash.empty() == common_name.empty()) {
    return absl::InvalidArgumentError("it needs one of token_sha256 and common_name");
  }
  if (!token_hash.empty() &&
      (token_hash.size() != 64 || !std::ranges::all_of(token_hash, absl::ascii_isxdigit))) {
    return absl::InvalidArgumentError("token_sha256 is not 64 hexadecimal digits");
  }
  auto& table = token_hash.empty() ? by_common_name_ : by_token_hash_;
  return table.emplace(token_hash + common_name, std::move(caller)).second
             ? absl::OkStatus()
             : absl::InvalidArgumentError("it is there twice");
}

absl::StatusOr<const Caller*> Credentials::Identify(const Identity& identity) const {
  if (!required()) return &kAnyone;
  if (identity.authorization) {
    constexpr absl::string_view kScheme = "Bearer ";
    const absl::string_view value = *identity.authorization;
    // By its hash, so the time that a lookup takes tells nothing of any token.
    const auto found = absl::StartsWithIgnoreCase(value, kScheme)
                           ? by_token_hash_.find(Sha256(value.substr(kScheme.size())))
                           : by_token_hash_.end();
    if (found != by_token_hash_.end()) return &found->second;
    return absl::UnauthenticatedError("the daemon does not know this token");
  }
  for (const std::string& name : identity.common_names) {
    const auto found = by_common_name_.find(name);
    if (found != by_common_name_.end()) return &found->second;
  }
  return absl::UnauthenticatedError(
      "the daemon needs a token or a client certificate that it knows");
}

}  // namespace draftd::service
