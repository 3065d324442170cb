#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <thread>

#include "server/engine/draft_options.h"

namespace draftd::rpc {

struct ServerOptions {
  // "unix:PATH" or "HOST:PORT". Port 0 takes a free one.
  std::string listen = "127.0.0.1:7433";
  int32_t max_message_bytes = 64 << 20;
  size_t max_buffered_bytes = size_t{1} << 30;
  int32_t max_calls = 8192;
  // Step streams that may keep a core busy while they wait for their next step.
  int polling_streams = std::thread::hardware_concurrency() >= 8 ? 1 : 0;
  // For what a request leaves unset.
  DraftOptions defaults;
  // Passed on to callers of GetInfo.
  std::string device_reason;
  // If set, it is told of each call that ends in an error, on that call's thread.
  std::function<void(const absl::Status&)> on_failed_call;

  uint32_t socket_mode = 0660;
  // Paths, each of which may be empty. docs/security.md gives their meaning.
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_client_ca;
  std::string credentials;
  bool allow_insecure = false;
};

}  // namespace draftd::rpc
