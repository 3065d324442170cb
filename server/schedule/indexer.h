// The threads that do slow work, such as indexing a long prompt, away from the batches.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/catching.h"
#include "base/mutex.h"

namespace draftd {

// Thread-safe. Jobs start in the order given.
class Indexer {
 public:
  // A job and, in time, its result. An exception in the job becomes its error. Dropping every
  // pointer to a job that has not started cancels it.
  template <typename T>
  class Job {
   public:
    bool done() const {
      return done_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }
    // Waits for the result.
    absl::StatusOr<T>& result() {
      done_.wait();
      return result_;
    }
    // Keeps the job from starting, or waits for its end if it has started. It never waits for
    // other jobs, so one job may cancel another. Call it at most once.
    void Cancel() {
      if (claimed_.exchange(true)) return done_.wait();
      function_ = nullptr;
    }

   private:
    friend class Indexer;
    void Run() {
      if (!claimed_.exchange(true)) result_ = Catching(std::exchange(function_, nullptr));
    }

    std::atomic<bool> claimed_ = false;
    std::function<absl::StatusOr<T>()> function_;
    absl::StatusOr<T> result_ = absl::CancelledError();
    std::shared_future<void> done_;
  };

  explicit Indexer(int threads);
  // Waits for the running jobs. Nobody may be waiting for one that has not started.
  ~Indexer();

  template <typename T>
  std::shared_ptr<Job<T>> Start(std::function<absl::StatusOr<T>()> function) {
    auto job = std::make_shared<Job<T>>();
    job->function_ = std::move(function);
    // The thread lets go of the job before it is done, so that its owners can count themselves.
    std::packaged_task<void()> task([weak = std::weak_ptr(job)] {
      if (const auto live = weak.lock()) live->Run();
    });
    job->done_ = task.get_future();
    Enqueue(std::move(task));
    return job;
  }

 private:
  void Enqueue(std::packaged_task<void()> task);
  // Waits for a task. Returns an invalid one when it is time to stop.
  std::packaged_task<void()> Dequeue();

  Mutex mutex_;
  CondVar changed_;
  std::deque<std::packaged_task<void()>> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace draftd
