// Applies the batch threshold on the GPU.
#pragma once

#include "kernels/batch/row.h"
#include "kernels/runtime/launch.cuh"
#include "kernels/token_budget/threshold.h"

namespace draftd::token_budget {

// Shortens the drafts of each quota's rows to fit it. No row may be in two quotas.
absl::Status LaunchThreshold(const LaunchQueue& queue, const BatchView& batch, const Quota* quotas,
                             int32_t quota_count);

}  // namespace draftd::token_budget
