// Reads a clock of CPU time, which unlike one on the wall stands still while others have the core.
#pragma once

#include <chrono>
#include <ctime>

namespace draftd {

// Zero if there is no such clock.
inline std::chrono::nanoseconds ReadClock(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace draftd
