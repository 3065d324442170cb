// The address that the daemon listens on.
#pragma once

#include <arpa/inet.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace draftd::transport {

struct Address {
  // "unix:PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(const std::string& text) {
    absl::string_view path = text;
    const size_t colon = text.rfind(':');
    uint32_t port = 0;
    if (absl::ConsumePrefix(&path, "unix:")) {
      if (!path.empty()) return Address{.path = std::string(path)};
    } else if (colon != std::string::npos && absl::SimpleAtoi(text.substr(colon + 1), &port) &&
               port <= 65535) {
      return Address{.host = text.substr(0, colon), .port = static_cast<uint16_t>(port)};
    }
    return absl::InvalidArgumentError(
        absl::StrCat("address \"", absl::CHexEscape(text), "\" is not unix:PATH or HOST:PORT"));
  }

  // Whether only this machine can reach it. A name other than localhost is not looked up.
  bool is_local() const {
    in_addr ipv4 = {};
    return !path.empty() || host == "localhost" || host == "[::1]" ||
           (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 &&
            ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET);
  }

  std::string path;  // Empty for TCP.
  std::string host;
  uint16_t port = 0;
};

}  // namespace draftd::transport
