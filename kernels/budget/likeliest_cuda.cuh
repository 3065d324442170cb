#pragma once

#include "kernels/budget/likeliest.h"
#include "kernels/common/launch.cuh"

namespace draftd::budget {

// Shortens the blend drafts of each quota's rows to fit it. No row may be in two quotas.
absl::Status LaunchKeepLikeliest(const LaunchQueue& queue, const BatchView& batch,
                                 const Quota* quotas, int32_t quota_count);

}  // namespace draftd::budget
