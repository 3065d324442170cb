// A load or a drop, on its way to the broker.
#pragma once

#include <chrono>
#include <string>

#include "server/fleet/topic.h"

namespace draftd::fleet {

// `max_lines` is how many a corpus holds. Not thread-safe, but any thread may read the header.
class Change {
 public:
  static Change Load(const CorpusKey& key, const Stamp& stamp, CorpusText text, bool may_expire);
  static Change Drop(const CorpusName& name, int64_t time);
  // For a corpus whose name is not known.
  static Change DropOfTopic(const std::string& topic, int64_t time);
  // From a file that MoveTo has written. DATA_LOSS if its start is damaged.
  static absl::StatusOr<Change> Read(const std::string& path);

  // Keeps it in a file from now on, and no longer in memory. An error leaves no file.
  absl::Status MoveTo(const std::string& path);

  // RESOURCE_EXHAUSTED if the load is larger than that room.
  absl::Status CheckFits(const Broker::Room& room) const;
  // The same for the room that the broker has, or can make. It changes nothing.
  absl::Status CheckFits(const Broker& broker, size_t max_lines, GoOn go_on) const;

  // Returns once the broker has it, or has a later drop. It can be called again after an error.
  // After RESOURCE_EXHAUSTED or DATA_LOSS, the broker has no part of the load.
  absl::Status Send(const Broker& broker, size_t max_lines, GoOn go_on);

  const Message& header() const { return header_; }
  uint64_t tokens() const { return header_.load_lines() * blend::kLineTokens; }

 private:
  absl::Status ForEachMessage(absl::FunctionRef<absl::Status(Message&)> take) const;
  // At most what the load takes up on the broker, from that line on.
  uint64_t BytesFrom(uint64_t line) const;
  // RESOURCE_EXHAUSTED unless the load fits once the needless ones have gone.
  absl::StatusOr<LoadSurvey> FindRoom(const Broker& broker, const Broker::Room& room,
                                      size_t max_lines, GoOn go_on) const;
  absl::Status SendLoad(const Broker& broker, size_t max_lines, GoOn go_on);
  absl::Status SendLines(const Broker& broker, size_t max_lines, GoOn go_on);
  absl::Status SendDrop(const Broker& broker, GoOn go_on) const;

  Message header_;  // It has no lines.
  CorpusText text_;
  std::string path_;    // Empty if it is in memory.
  bool begun_ = false;  // Whether the broker may have a part of the load.
  // How far the load has got, in which stream, and when it last got further.
  uint64_t sent_lines_ = 0;
  uint64_t stream_id_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
};

}  // namespace draftd::fleet
