// The three JetStream streams that a fleet shares, over one connection. docs/design/fleet.md
// describes them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/fleet/nats.h"

namespace draftd::fleet {

enum class Stream : uint8_t { kLoads, kText, kDrops };
inline constexpr std::array kStreamsOfText = {Stream::kLoads, Stream::kText};

// A value for each of those two.
template <typename T>
struct PerStream {
  bool operator==(const PerStream&) const = default;
  T& operator[](Stream stream) { return stream == Stream::kLoads ? loads : text; }
  const T& operator[](Stream stream) const { return stream == Stream::kLoads ? loads : text; }

  T loads = {};
  T text = {};
};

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
  // One differs for a stream that has been made anew, whose sequences start again.
  const PerStream<uint64_t>& stream_ids() const { return stream_ids_; }
  // Fails unless the streams answer, and are still the ones that it connected to.
  absl::Status Verify() const;

  // Returns once the stream has the message. RESOURCE_EXHAUSTED if the stream of loads is full.
  // ABORTED if `after` is given, and is not the sequence of the topic's last message.
  absl::Status Send(Stream stream, const std::string& topic, absl::string_view bytes,
                    std::optional<uint64_t> after = std::nullopt) const;
  // Removes a topic's messages up to that sequence, inclusive.
  absl::Status Purge(Stream stream, const std::string& topic, uint64_t sequence) const;
  // Removes one message, if it is there.
  absl::Status Remove(Stream stream, uint64_t sequence) const;

  // In bytes.
  struct Room {
    uint64_t free() const { return total - std::min(total, used); }

    uint64_t used;
    uint64_t total;
  };
  absl::StatusOr<Room> RoomForLoads() const;

  absl::StatusOr<Stored> Last(Stream stream, const std::string& topic) const;
  // Is given a topic's new messages, in all streams. It may miss any of them.
  absl::StatusOr<Nats::Subscription> Listen(const std::string& topic,
                                            std::function<void(Arrival)> handler) const;

  // Reads a topic in order, through a consumer, which the broker removes once it is idle.
  struct Reader {
    Stream stream;
    std::string consumer;
    uint64_t delivered = 0;
    bool at_end = false;
  };
  absl::StatusOr<Reader> StartReading(Stream stream, const std::string& topic,
                                      uint64_t after) const;
  // The next few megabytes. After an error the reader is of no more use.
  absl::StatusOr<std::vector<Stored>> Read(Reader& reader) const;

 private:
  Broker(std::unique_ptr<Nats> nats, const PerStream<uint64_t>& stream_ids)
      : nats_(std::move(nats)), stream_ids_(stream_ids) {}

  const std::unique_ptr<Nats> nats_;
  const PerStream<uint64_t> stream_ids_;
};

}  // namespace draftd::fleet
