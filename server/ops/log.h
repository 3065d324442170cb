// The daemon's log, on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"

namespace draftd::ops {

enum class LogFormat { kText, kJson };

// Sets up spdlog's default logger, and sends gRPC's and Protobuf's messages there too.
void StartLog(LogFormat format);

// For warnings that callers can cause at any rate. Thread-safe.
class LimitedLog {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr int kLines = 10;
  static constexpr std::chrono::seconds kPeriod{10};

  // Logs at most kLines in each period, and builds no other message. The first line after a gap
  // says how many were left out.
  void Warn(absl::FunctionRef<std::string()> message, Clock::time_point now = Clock::now());

 private:
  Mutex mutex_;
  Clock::time_point period_end_ ABSL_GUARDED_BY(mutex_);
  int lines_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t left_out_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace draftd::ops
