// Measures elapsed time.
#pragma once

#include <chrono>

namespace draftd {

using Nanoseconds = std::chrono::nanoseconds;

class Stopwatch {
 public:
  Nanoseconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace draftd
