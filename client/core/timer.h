// The client core's source of time, which tests replace.
#pragma once

#include <chrono>
#include <thread>

namespace draftd::client::core {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
// One that has passed, such as Deadline(), means "do not wait".
using Deadline = Clock::time_point;

class Timer {
 public:
  virtual ~Timer() = default;
  virtual Clock::time_point Now() const { return Clock::now(); }
  virtual void SleepUntil(Deadline deadline) { std::this_thread::sleep_until(deadline); }
};

inline Timer real_time;

}  // namespace draftd::client::core
