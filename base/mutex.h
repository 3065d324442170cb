// std::mutex with the annotations that clang's thread-safety analysis needs, and a rank.
//
// absl::Mutex has them already, but distributions build it without ThreadSanitizer's hooks, so
// every access that it guards would be reported as a race.
#pragma once

#include <cassert>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace draftd {

// A thread may take only locks of a higher rank than all that it holds. Builds with assertions, as
// the sanitizers' are, check that at each call. Clang can check an order only within one function.
class ABSL_LOCKABLE Mutex {
 public:
  // Nothing is locked while one of this rank is held.
  static constexpr int kLastRank = 31;

  explicit Mutex(int rank = kLastRank) : bit_(1U << rank) {}

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
#ifndef NDEBUG
    assert(held_ < bit_ && "locks were taken out of order");
    held_ |= bit_;
#endif
    mutex_.lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
#ifndef NDEBUG
    held_ &= ~bit_;
#endif
    mutex_.unlock();
  }

 private:
  friend class CondVar;
  static inline thread_local uint32_t held_ = 0;  // A bit for each rank.
  [[maybe_unused]] const uint32_t bit_;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.lock();
  }
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

class CondVar {
 public:
  // May return with no notification, so call it in a loop.
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    condition_.wait(lock);
    lock.release();
  }
  // The same, but it gives up at the deadline, and then returns false.
  bool WaitUntil(Mutex& mutex, std::chrono::steady_clock::time_point deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    const std::cv_status status = condition_.wait_until(lock, deadline);
    lock.release();
    return status == std::cv_status::no_timeout;
  }
  void NotifyOne() { condition_.notify_one(); }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace draftd
