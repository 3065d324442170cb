// A load or a drop, on its way to the broker.
#pragma once

#include <chrono>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/fleet/broker.h"
#include "server/fleet/message.h"

namespace draftd::fleet {

// Not thread-safe.
class Change {
 public:
  static Change Load(const CorpusKey& key, const Stamp& stamp, CorpusText text, bool may_expire);
  static Change Drop(const CorpusName& name, int64_t time);
  // From a file that MoveTo has written.
  static absl::StatusOr<Change> Read(const std::string& path);

  // Keeps it in a file from now on, and no longer in memory.
  absl::Status MoveTo(const std::string& path);
  // Empty if it is in memory.
  const std::string& path() const { return path_; }

  // Returns once the broker has it. It can be called again after an error. `go_on` is asked between
  // messages.
  absl::Status Send(const Broker& broker, absl::FunctionRef<bool()> go_on);

  const Message& header() const { return header_; }
  uint64_t tokens() const { return header_.load_lines() * blend::kLineTokens; }

 private:
  absl::Status ForEachMessage(absl::FunctionRef<absl::Status(Message&)> take) const;
  absl::Status SendLoad(const Broker& broker, absl::FunctionRef<bool()> go_on);
  absl::Status SendDrop(const Broker& broker, absl::FunctionRef<bool()> go_on);

  Message header_;  // It has no lines.
  CorpusText text_;
  std::string path_;
  // How far the load has got, and when it last got further.
  uint64_t sent_lines_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
};

// When the broker's last drop of the corpus was made, or 0.
absl::StatusOr<int64_t> LastDropTime(const Broker& broker, const CorpusName& name);

}  // namespace draftd::fleet
