// A line on standard error that is redrawn as work goes on, and erased at the end. Unless that is a
// terminal it prints nothing.
#pragma once

#include <unistd.h>

#include <chrono>
#include <iostream>

namespace draftd::ctl {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (terminal_) std::cerr << kErase;
  }

  // Calls `text` only when the line is due to be redrawn.
  template <typename Text>
  void Update(Text text) {
    const auto now = std::chrono::steady_clock::now();
    if (!terminal_ || now < due_) return;
    due_ = now + std::chrono::milliseconds(100);
    std::cerr << kErase << text();
  }

 private:
  static constexpr char kErase[] = "\r\x1b[K";

  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace draftd::ctl
