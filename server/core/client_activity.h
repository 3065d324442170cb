// What one client's steps add up to, for an operator's live view.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "server/core/step.h"

namespace draftd {

// InspectReply.Activity in the protocol gives the meaning of each field.
struct ClientActivity {
  void Add(const StepInput& step, const StepOutput& output) {
    ++steps;
    appends += step.appends.counts.size() - std::ranges::count(step.appends.counts, 0);
    appended_tokens += step.appends.tokens.size();
    drafted_tokens += output.tokens.size();
    row_errors += output.errors.size();
    const double microseconds =
        std::chrono::duration<double, std::micro>(output.times.total).count();
    const auto bucket = static_cast<size_t>(std::ceil(4 * std::log2(std::max(microseconds, 1.0))));
    ++step_times[std::min(bucket, step_times.size() - 1)];
  }

  uint64_t steps = 0;
  uint64_t appends = 0;
  uint64_t appended_tokens = 0;
  uint64_t drafted_tokens = 0;
  uint64_t row_errors = 0;
  std::array<uint64_t, 80> step_times = {};
};

}  // namespace draftd
