#include "server/core/client_activity.h"

#include <algorithm>
#include <cmath>

namespace draftd {

void ClientActivity::Add(const StepInput& step, const StepOutput& output) {
  ++steps;
  appends += step.appends.counts.size() - std::ranges::count(step.appends.counts, 0);
  appended_tokens += step.appends.tokens.size();
  drafted_tokens += output.tokens.size();
  row_errors += output.errors.size();
  const double microseconds = std::chrono::duration<double, std::micro>(output.times.total).count();
  const auto bucket = static_cast<size_t>(std::ceil(4 * std::log2(std::max(microseconds, 1.0))));
  ++step_times[std::min(bucket, step_times.size() - 1)];
}

}  // namespace draftd
