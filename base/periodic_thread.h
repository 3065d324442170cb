// Calls a function at an interval, on a thread of its own, until destroyed.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <utility>

namespace draftd {

class PeriodicThread {
 public:
  PeriodicThread(std::chrono::milliseconds interval, std::function<void()> function)
      : thread_([interval, function = std::move(function), stop = stop_.get_future()] {
          while (stop.wait_for(interval) == std::future_status::timeout) function();
        }) {}
  ~PeriodicThread() { stop_.set_value(); }

 private:
  std::promise<void> stop_;
  std::jthread thread_;
};

}  // namespace draftd
