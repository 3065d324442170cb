// How a daemon reaches its broker, and what it tells of that connection. docs/fleet.md gives the
// flags.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace draftd::fleet {

// Gets one line for the log at a time, from any thread.
using Log = std::function<void(bool is_warning, const std::string& line)>;

struct Options {
  std::vector<std::string> urls;  // None for no broker.
  // Paths, each of which may be empty. They are read again for each new connection.
  std::string tls_ca;
  std::string tls_certificate;
  std::string tls_key;
  std::string credentials;
  std::string token_file;
  // For streams that this daemon has to make: that of loads has this size, and so has that of
  // published text. With 0 replicas they have 3 in a cluster, or else 1.
  size_t stream_bytes = size_t{1} << 30;
  int replicas = 0;
  // Of published text that waits to be sent, and again of loads and drops.
  size_t queue_bytes = 256 << 20;
  // Those loads and drops outlive the daemon in a folder within this one, unless it is empty.
  std::string state_folder;
  Log log = [](auto&&...) {};
};

// Tokens are counted as they are stored, in whole lines.
struct Totals {
  std::atomic<uint64_t> sent_tokens = 0;
  std::atomic<uint64_t> received_tokens = 0;
  std::atomic<uint64_t> unsent_tokens = 0;  // Given up, because too much was waiting.
  std::atomic<uint64_t> missed_tokens = 0;  // Of other daemons, which never arrived or did not fit.
  std::atomic<uint64_t> bad_messages = 0;   // Damaged, or of another version or tokenizer.
  std::atomic<uint64_t> waiting_tokens = 0;  // To be sent, at present.
};

}  // namespace draftd::fleet
