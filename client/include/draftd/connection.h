// A channel to a daemon, and the calls that are not steps.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "draftd/v1/draftd.pb.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace draftd::client {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

template <typename Request, typename Reply>
class AsyncStream;

// Stands for where a daemon of this user's listens unless it is told otherwise. That is a private
// socket, to which nothing is sent while another user could be behind it.
inline constexpr char kDefaultAddress[] = "";

// How a client proves who it is, and checks the daemon. Each part may be empty.
struct Credentials {
  // From DRAFTD_TOKEN, and the files that DRAFTD_TLS_CA, DRAFTD_TLS_CERT and DRAFTD_TLS_KEY name.
  static absl::StatusOr<Credentials> FromEnvironment();

  std::string token;
  // In PEM. Any of them turns TLS on; with no authority it trusts the system's.
  std::string authority;
  std::string certificate;
  std::string key;
};

// Thread-safe, and cheap to copy: copies share the channel. It connects at the first call, and
// again after a break. While no daemon is there, calls fail at once with UNAVAILABLE.
class Connection {
 public:
  // `address` is "unix:PATH", "HOST:PORT" or kDefaultAddress. Each call below gives up after
  // `timeout`. Behind a proxy, all calls with one `routing_key`, of printable ASCII, reach one
  // daemon. `transport` is how steps travel: "grpc", "lane" (shared memory, or else an error) or
  // "auto" (a lane if there can be one). The default is $DRAFTD_TRANSPORT, or else "auto".
  explicit Connection(const std::string& address = kDefaultAddress,
                      std::chrono::milliseconds timeout = std::chrono::seconds(10),
                      Credentials credentials = {}, std::string routing_key = "",
                      std::string transport = "");

  // The same daemon and settings, over a channel of its own.
  Connection Separate() const {
    return Connection(address_, timeout_, credentials_, routing_key_, transport_);
  }

  absl::StatusOr<v1::GetInfoReply> GetInfo() const;
  absl::StatusOr<v1::InspectReply> Inspect(const v1::InspectRequest& request) const;
  absl::StatusOr<std::vector<int32_t>> ReadHistory(const std::string& client_id, uint64_t id) const;
  absl::StatusOr<v1::ExplainReply> Explain(const v1::ExplainRequest& request) const;
  absl::StatusOr<v1::ListReply> ListCorpora(const std::string& tenant = "") const;
  absl::Status DropCorpus(const std::string& name, const std::string& tenant = "",
                          v1::DropReply* reply = nullptr) const;
  // Gives `sink` the messages that would load the corpus. `timeout` is for all of them.
  absl::Status ExportCorpus(const v1::ExportRequest& request, std::chrono::seconds timeout,
                            const std::function<absl::Status(const v1::LoadRequest&)>& sink) const;

  const std::string& address() const { return address_; }
  const std::string& transport() const { return transport_; }
  // Adds the metadata to a call, and returns the channel to make it on.
  std::shared_ptr<grpc::Channel> Prepare(grpc::ClientContext& context) const;
  std::chrono::milliseconds timeout() const { return timeout_; }

 private:
  struct Shared;

  std::string address_;
  Credentials credentials_;
  std::string routing_key_;
  std::string transport_;
  std::shared_ptr<Shared> shared_;
  std::chrono::milliseconds timeout_;
};

}  // namespace draftd::client
