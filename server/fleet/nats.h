// One connection to a NATS server. It is the only part of the daemon that calls the NATS client.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/fleet/options.h"

struct __natsConnection;
struct __natsSubscription;

namespace draftd::fleet {

// What has come on a subject. The last three are headers, and empty if there was none.
struct NatsMessage {
  std::string subject;
  std::string reply_to;
  std::string data;
  std::string status;
  std::string sequence;
  std::string last_sequence;
};

// Thread-safe. It does not connect again once it has broken, and no call waits for more than a few
// seconds. Every error is UNAVAILABLE.
class Nats {
  class Ended;

 public:
  struct Unsubscribe {
    void operator()(__natsSubscription* subscription) const;
    std::shared_ptr<Ended> ended;
  };
  using Subscription = std::unique_ptr<__natsSubscription, Unsubscribe>;
  using Handler = std::function<void(NatsMessage)>;

  static absl::StatusOr<std::unique_ptr<Nats>> Connect(const Options& options,
                                                       const std::vector<std::string>& urls);
  ~Nats();

  bool connected() const;
  // The other servers that this one has told of.
  std::vector<std::string> DiscoveredUrls() const;

  // The request has one header, if `header` has a name.
  using Header = std::pair<std::string, std::string>;
  absl::StatusOr<std::string> Request(const std::string& subject, absl::string_view data,
                                      const Header& header = {}) const;
  // For a request with many replies. Gives them to `take`, until that returns false.
  absl::Status RequestMany(const std::string& subject, absl::string_view data,
                           const std::function<bool(NatsMessage)>& take) const;
  // The handler runs on the client's own thread, and may do so for a moment after the subscription
  // has ended.
  absl::StatusOr<Subscription> Subscribe(const std::string& subject, Handler handler) const;

 private:
  explicit Nats(__natsConnection* connection);

  __natsConnection* const connection_;
  const std::shared_ptr<Ended> ended_;
};

}  // namespace draftd::fleet
