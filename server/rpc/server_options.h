#pragma once

#include <cstdint>
#include <string>

#include "server/engine/draft_options.h"

namespace draftd::rpc {

struct ServerOptions {
  // "unix:PATH" or "HOST:PORT". Port 0 takes a free one.
  std::string listen = "127.0.0.1:7433";
  int32_t max_message_bytes = 64 << 20;
  // For what a request leaves unset.
  DraftOptions defaults;
  // Passed on to callers of GetInfo.
  std::string device_reason;

  uint32_t socket_mode = 0660;
  // Paths, each of which may be empty. docs/security.md gives their meaning.
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_client_ca;
  std::string credentials;
  bool allow_insecure = false;
};

}  // namespace draftd::rpc
