// What the broker holds of one corpus: reading it through, and removing parts of it.
#pragma once

#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/fleet/broker.h"
#include "server/fleet/message.h"

namespace draftd::fleet {

// It is asked between calls of the broker. When it returns false, the work ends as CANCELLED.
using GoOn = absl::FunctionRef<bool()>;

// Both are 0 if there is none. The time is also 0 if the message is of no use.
struct LastDrop {
  uint64_t sequence;
  int64_t time;
};
absl::StatusOr<LastDrop> LastDropOf(const Broker& broker, const std::string& topic);

// For a reader that has ended before `last`, the topic's last message when it began. That is right
// if the message has been removed. If it is still the last, the reader's server is behind the
// others, and this fails.
absl::Status CheckEarlyEnd(const Broker& broker, Stream stream, const std::string& topic,
                           uint64_t last);

// Removes the text that was made before `time`, wherever it lies in the streams.
absl::Status RemoveOlder(const Broker& broker, const std::string& topic, int64_t time, GoOn go_on);
// Removes every part of those writers' loads.
absl::Status RemoveLoads(const Broker& broker, const std::string& topic,
                         const std::set<uint64_t>& writers, GoOn go_on);

// What a load finds among its corpus's loads on the broker.
struct LoadSurvey {
  bool stored = false;  // The load is there already, whole.
  // The writers of the loads that it makes needless, and what those take up. They are its own
  // earlier parts, and the loads that a corpus of `max_lines` gives up wholly for later ones.
  std::set<uint64_t> needless;
  uint64_t needless_bytes = 0;
};
absl::StatusOr<LoadSurvey> SurveyLoads(const Broker& broker, const Message& load, size_t max_lines,
                                       GoOn go_on);

}  // namespace draftd::fleet
