// Foresees an engine's next step from the times of its last ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "client/core/timer.h"

namespace draftd::client {

// A prefill makes a step longer, and nothing makes one much shorter. So the shortest of the last
// few is a bound that seldom fails. Until it has seen that many, the next step may come at once.
class StepRhythm {
 public:
  void Note(core::Clock::time_point step) {
    intervals_[count_++ % intervals_.size()] = step - last_;
    last_ = step;
  }

  core::Clock::time_point EarliestNext() const { return last_ + std::ranges::min(intervals_); }

 private:
  core::Clock::time_point last_;
  std::array<core::Duration, 32> intervals_ = {};
  size_t count_ = 0;
};

}  // namespace draftd::client
