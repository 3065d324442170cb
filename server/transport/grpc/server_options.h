// Where the server listens, whom it admits, and how much it takes at once.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "base/cores.h"
#include "base/private_socket.h"
#include "server/core/corpus_key.h"
#include "server/core/draft_options.h"

namespace draftd::fleet {
class Fleet;
}  // namespace draftd::fleet

namespace draftd::transport {

struct ServerOptions {
  // "unix:PATH" or "HOST:PORT". Port 0 takes a free one.
  std::string listen = DefaultAddress();
  int32_t max_message_bytes = 64 << 20;
  size_t max_buffered_bytes = size_t{1} << 30;
  int32_t max_calls = 8192;
  // Step streams that may keep a core busy while they wait for their next step.
  int polling_streams = UsableCores() / 8;
  // Whether clients on this host may send their steps through shared memory.
  bool lanes = true;
  // For what a request leaves unset.
  DraftOptions defaults;
  // Passed on to callers of GetInfo.
  std::string device_reason;
  // If set, it is told of each call that ends in an error, on that call's thread, and of each
  // connection that cannot be taken.
  std::function<void(const absl::Status&)> on_failed_call;
  // Null without a broker. It must outlive the server.
  fleet::Fleet* fleet = nullptr;
  // For a drop without one. It is fleet::RemoveQueuedLoads, which only the daemon links.
  std::function<absl::StatusOr<bool>(const CorpusName&)> remove_queued_loads = [](const auto&) {
    return false;
  };

  uint32_t socket_mode = 0600;
  // Paths, each of which may be empty. docs/security.md gives their meaning.
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_client_ca;
  std::string credentials;
  bool allow_insecure = false;
};

}  // namespace draftd::transport
