#include "base/crew.h"

#include <thread>

namespace draftd {
namespace {

// PollUntil reads the clock and yields at once, which takes as long as a turn does.
template <typename Condition>
void SpinUntil(Condition done) {
  constexpr int kTriesPerYield = 1024;
  for (int tries = 1; !done(); ++tries) {
    if (tries % kTriesPerYield == 0) std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

void Crew::Loop::Run(int count, Body body) {
  if (count > 1) {
    count_ = count;
    body_ = &body;
    unfinished_.store(count - 1, std::memory_order_relaxed);
    unclaimed_.store(count - 1, std::memory_order_release);
  }
  if (count > 0) body(0);
  if (count > 1) SpinUntil([this] { return !TakeTurn() && unfinished_ == 0; });
}

bool Crew::Loop::TakeTurn() {
  for (int left = unclaimed_.load(std::memory_order_relaxed); left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    (*body_)(count_ - left);
    --unfinished_;
    return true;
  }
  return false;
}

void Crew::Help(int leaders, int first, absl::FunctionRef<bool()> done) {
  SpinUntil([&] {
    for (int i = 0; i < leaders; ++i) {
      if (loops_[(first + i) % leaders].TakeTurn()) return false;
    }
    return done();
  });
}

}  // namespace draftd
