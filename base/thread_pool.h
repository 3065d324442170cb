// Threads that help one caller at a time with a piece of work.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <thread>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"

namespace draftd {

// The caller starts at once and helpers join as they wake, so short work never waits for one.
// OpenMP would not do: it keeps a team of spinning threads for each thread that has ever called.
class ThreadPool {
 public:
  // `threads` counts the caller, which is thread 0.
  explicit ThreadPool(int threads);

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls body(t) on each thread t below `threads`, and returns when those calls have ended. A
  // helper that has not begun when body(0) ends is left out, so body(0) must take over whatever
  // is left. One call at a time.
  void Run(int threads, absl::FunctionRef<void(int)> body);

  // Has the first `threads` poll for work during `time`, and not sleep. It takes the place of what
  // they were told before. Thread-safe.
  void StayAwake(int threads, std::chrono::nanoseconds time);

 private:
  using Clock = std::chrono::steady_clock;
  using Body = absl::FunctionRef<void(int)>;

  class alignas(64) Helper {
   public:
    explicit Helper(int number) : thread_([this, number] { Serve(number); }) {}
    ~Helper();

    void Offer(const Body& body);
    // Takes back the offer or, if the helper has accepted it, waits for its call to end.
    void Withdraw();
    void StayAwake(Clock::time_point until);

   private:
    enum class State : uint8_t { kIdle, kOffered, kWorking, kStopping };

    void Serve(int number);
    void AwaitOffer(Clock::time_point poll_until);
    void Wake();

    std::atomic<State> state_ = State::kIdle;
    const Body* body_ = nullptr;  // Handed over by state_.
    std::atomic<Clock::time_point> awake_until_;
    std::atomic<bool> asleep_ = false;
    Mutex mutex_;
    CondVar wake_;
    std::jthread thread_;
  };

  std::deque<Helper> helpers_;
};

}  // namespace draftd
