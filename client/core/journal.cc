#include "client/core/journal.h"

namespace draftd::client::core {

const char* LogLine::headline() const {
  constexpr const char* kHeadlines[] = {"connected to the daemon",
                                        "lost the daemon, and going on without drafts",
                                        "cannot reach the daemon, and going on without drafts",
                                        "going on without drafts",
                                        "drafts came too late to be used",
                                        "a request got no draft",
                                        "a request goes on without its grammar"};
  static_assert(std::size(kHeadlines) == static_cast<size_t>(Topic::kCount));
  return kHeadlines[static_cast<size_t>(topic)];
}

void Journal::Log(Topic topic, Error detail) {
  constexpr std::chrono::seconds kPeriod(30);
  // An owner that never takes the lines must not make them pile up.
  constexpr size_t kMostLines = 64;
  // Enough that the log follows a daemon through a few restarts.
  constexpr int kConnectionLines = 4;
  Ration& ration = rations_[static_cast<size_t>(topic)];
  if (const Clock::time_point now = timer_.Now(); now >= ration.renewal) {
    const bool of_connection = topic == Topic::kConnected || topic == Topic::kLost;
    ration = {now + kPeriod, of_connection ? kConnectionLines : 1};
  }
  if (ration.left == 0 || lines_.size() == kMostLines) return;
  --ration.left;
  lines_.push_back({topic, std::move(detail)});
}

}  // namespace draftd::client::core
