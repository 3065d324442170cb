// What a client has to tell its owner: counts, and lines for the log.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "client/core/error.h"
#include "client/core/timer.h"

namespace draftd::client::core {

// draftd/drafter.h says what each counts.
struct Counts {
  int64_t steps = 0;
  int64_t timeouts = 0;
  int64_t skipped = 0;
  int64_t faults = 0;
  int64_t row_errors = 0;
  int64_t reopens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t late_drafts = 0;
};

enum class Topic : uint8_t {
  kConnected,
  kLost,
  kUnreachable,
  kTooOld,
  kLate,
  kRequest,
  kGrammar,
  kForecasts,
  kCount
};

struct LogLine {
  bool is_warning() const { return topic != Topic::kConnected; }
  const char* headline() const {
    constexpr const char* kHeadlines[] = {"connected to the daemon",
                                          "lost the daemon, and going on without drafts",
                                          "cannot reach the daemon, and going on without drafts",
                                          "going on without drafts",
                                          "drafts came too late to be used",
                                          "a request got no draft",
                                          "a request goes on without its grammar",
                                          "a request's forecasts were dropped"};
    static_assert(std::size(kHeadlines) == static_cast<size_t>(Topic::kCount));
    return kHeadlines[static_cast<size_t>(topic)];
  }

  Topic topic;
  Error detail;  // It may hold text from the daemon, which the log must escape.
};

// The core does no I/O, so lines wait here until its owner takes them. A fault can repeat at every
// step, so each topic has a ration of lines for each half minute.
class Journal {
 public:
  explicit Journal(const Timer& timer) : timer_(timer) {}

  void Log(Topic topic, Error detail) {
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

  // Counts and logs something that went wrong for one request.
  void RowError(Error error, Topic topic = Topic::kRequest) {
    ++counts.row_errors;
    Log(topic, last_error = std::move(error));
  }
  std::vector<LogLine> TakeLines() { return std::exchange(lines_, {}); }

  Counts counts;
  Error last_error;

 private:
  struct Ration {
    Clock::time_point renewal;
    int left = 0;
  };

  const Timer& timer_;
  std::array<Ration, static_cast<size_t>(Topic::kCount)> rations_;
  std::vector<LogLine> lines_;
};

}  // namespace draftd::client::core
