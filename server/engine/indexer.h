// The threads that do slow work, such as indexing a long prompt, away from the batches.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "base/mutex.h"

namespace draftd {

// Thread-safe. Jobs start in the order given.
class Indexer {
 public:
  // A job and, in time, its result. Dropping every pointer to one that has not started cancels it.
  template <typename Result>
  class Job {
   public:
    bool done() const {
      return done_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }
    // Waits for the result.
    Result& result() {
      done_.wait();
      return *result_;
    }

   private:
    friend class Indexer;
    std::function<Result()> function_;
    std::unique_ptr<Result> result_;
    std::shared_future<void> done_;
  };

  explicit Indexer(int threads);
  // Waits for the running jobs. Nobody may be waiting for one that has not started.
  ~Indexer();

  template <typename Result>
  std::shared_ptr<Job<Result>> Start(std::function<Result()> function) {
    auto job = std::make_shared<Job<Result>>();
    job->function_ = std::move(function);
    // The thread lets go of the job before it is done, so that its owners can count themselves.
    std::packaged_task<void()> task([weak = std::weak_ptr(job)] {
      if (const auto live = weak.lock()) {
        live->result_ = std::make_unique<Result>(std::exchange(live->function_, nullptr)());
      }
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
