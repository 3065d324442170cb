// Waiting for another thread or process without going to sleep.
#pragma once

#include <chrono>
#include <thread>

namespace draftd {

// Returns true as soon as `done` does, and false once it is `until`. It asks at least once.
//
// A thread that sleeps takes 50 to 500 microseconds to wake, often on a core with a cold cache.
// This keeps its core, but yields it now and then to any other thread that needs it. It mostly
// pauses, which leaves the other hyperthread of that core nearly all of it.
template <typename Condition>
bool PollUntil(std::chrono::steady_clock::time_point until, Condition done) {
  constexpr std::chrono::microseconds kBetweenYields(20);
  constexpr int kPausesPerTry = 8;
  for (std::chrono::steady_clock::time_point next_yield; !done();) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= until) return false;
    if (now >= next_yield) {
      std::this_thread::yield();
      next_yield = now + kBetweenYields;
    }
#ifdef __x86_64__
    for (int i = 0; i < kPausesPerTry; ++i) __builtin_ia32_pause();
#endif
  }
  return true;
}

}  // namespace draftd
