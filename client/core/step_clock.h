// Times the steps of an engine whose host runs ahead of its GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>

#include "client/core/timer.h"

namespace draftd::client::core {

// A step starts once the host has launched it and the GPU has ended the one before. Its time runs
// until the next one starts, so it is that of whichever is slower, the host or the GPU. The time
// between two ends would not do: while the GPU waits for its host, a longer forward pass moves one
// end and costs nothing.
//
// `Step` is whatever the caller wants back with each time.
template <typename Step>
class StepClock {
 public:
  void Add(const Step& step) {
    if (steps_.size() == kMostInFlight) steps_.pop_front();
    steps_.push_back({.number = ++last_number_, .step = step});
  }
  uint64_t last_number() const { return last_number_; }

  // Both are about the last step that was added. After a pause the engine was idle.
  void Launch(Clock::time_point now) {
    if (!steps_.empty() && !steps_.back().start) steps_.back().start = now;
  }
  void Pause() {
    if (!steps_.empty()) steps_.back().paused = true;
  }

  // Returns that step, or null if it is not in flight.
  Step* End(uint64_t number, Clock::time_point now) {
    const auto found = std::ranges::find(steps_, number, &Entry::number);
    if (found == steps_.end()) return nullptr;
    found->end = now;
    return &found->step;
  }

  // Calls `take(step, seconds)` for each whose time has become known.
  template <typename Take>
  void TakeTimes(Take take) {
    while (steps_.size() > 1 && (steps_[1].end || (steps_[0].end && steps_[1].start))) {
      const Entry step = steps_.front();
      steps_.pop_front();
      std::optional<Clock::time_point>& next = steps_.front().start;
      if (!step.end || !next) continue;
      next = std::max(*next, *step.end);
      if (step.start && !step.paused) {
        take(step.step, std::chrono::duration<double>(*next - *step.start).count());
      }
    }
  }

 private:
  static constexpr size_t kMostInFlight = 16;

  struct Entry {
    uint64_t number;
    Step step;
    std::optional<Clock::time_point> start = {};  // Its launch, until the last one has ended.
    std::optional<Clock::time_point> end = {};
    bool paused = false;
  };

  std::deque<Entry> steps_;
  uint64_t last_number_ = 0;
};

}  // namespace draftd::client::core
