// The two JetStream streams that a fleet shares, over one connection. docs/fleet.md describes them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/fleet/nats.h"

namespace draftd::fleet {

enum class Stream : uint8_t { kText, kDrops };

// A message in a stream. A sequence of 0 stands for none.
struct Stored {
  uint64_t sequence = 0;
  std::string bytes;
};

// One that a stream has just stored.
struct Arrival : Stored {
  Stream stream = Stream::kText;
  std::string topic;
  uint64_t previous = 0;  // The sequence of the one before it on that topic.
};

// Thread-safe. After an error, a change may or may not have been made, and may be made yet.
class Broker {
 public:
  // Makes the streams if they are missing.
  static absl::StatusOr<std::shared_ptr<const Broker>> Connect(
      const Options& options, const std::vector<std::string>& urls);

  const Nats& nats() const { return *nats_; }
  // It differs for a text stream that has been made anew, whose sequences start again.
  uint64_t stream_id() const { return stream_id_; }
  // Fails unless the streams answer, and are still the ones that it connected to.
  absl::Status Verify() const;

  // Returns once the stream has the message.
  absl::Status Send(Stream stream, const std::string& topic, absl::string_view bytes) const;
  // Removes a topic's text up to that sequence, inclusive.
  absl::Status Purge(const std::string& topic, uint64_t sequence) const;

  absl::StatusOr<Stored> Last(Stream stream, const std::string& topic) const;
  // Is given a topic's new messages, in both streams. It may miss any of them.
  absl::StatusOr<Nats::Subscription> Listen(const std::string& topic,
                                            std::function<void(Arrival)> handler) const;

  // Reads a topic's text in order, through a consumer, which the broker removes once it is idle.
  struct Reader {
    std::string consumer;
    uint64_t delivered = 0;
    bool at_end = false;
  };
  absl::StatusOr<Reader> StartReading(const std::string& topic, uint64_t after) const;
  // The next few megabytes. After an error the reader is of no more use.
  absl::StatusOr<std::vector<Stored>> Read(Reader& reader) const;

 private:
  Broker(std::unique_ptr<Nats> nats, uint64_t stream_id)
      : nats_(std::move(nats)), stream_id_(stream_id) {}

  const std::unique_ptr<Nats> nats_;
  const uint64_t stream_id_;
};

}  // namespace draftd::fleet
