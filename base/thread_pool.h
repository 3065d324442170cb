// Threads that help one caller at a time with a loop.
#pragma once

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"

namespace draftd {

// The caller starts at once and helpers join as they wake, so a short loop never waits for one.
// OpenMP would not do: it keeps a team of spinning threads for each thread that has ever called.
class ThreadPool {
 public:
  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Calls body(0) to body(count - 1), and returns when all have ended. One call at a time.
  void ForEach(size_t count, absl::FunctionRef<void(size_t)> body);

 private:
  struct Loop {
    void Work();

    const size_t count;
    const absl::FunctionRef<void(size_t)> body;
    std::atomic<size_t> next = 0;
    std::atomic<int> helpers = 0;
  };

  void Help();

  Mutex mutex_;
  CondVar changed_;
  Loop* loop_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace draftd
