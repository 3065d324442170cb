// Shares out a step's token budget, on the GPU.
#pragma once

#include "kernels/runtime/launch.cuh"
#include "kernels/token_budget/likeliest.h"

namespace draftd::token_budget {

// Shortens the blend drafts of each quota's rows to fit it. No row may be in two quotas.
absl::Status LaunchKeepLikeliest(const LaunchQueue& queue, const BatchView& batch,
                                 const Quota* quotas, int32_t quota_count);

}  // namespace draftd::token_budget
