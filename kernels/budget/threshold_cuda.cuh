#pragma once

#include "kernels/budget/threshold.h"
#include "kernels/common/batch.h"
#include "kernels/common/launch.cuh"

namespace draftd::budget {

// Shortens the drafts of each quota's rows to fit it. No row may be in two quotas.
absl::Status LaunchThreshold(const LaunchQueue& queue, const BatchView& batch, const Quota* quotas,
                             int32_t quota_count);

}  // namespace draftd::budget
