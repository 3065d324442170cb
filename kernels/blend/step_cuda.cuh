// blend on the GPU.
#pragma once

#include "kernels/batch/row.h"
#include "kernels/blend/warp_weights.h"
#include "kernels/runtime/launch.cuh"

namespace draftd::blend {

// Must come before the first LaunchStep on the current device.
absl::Status SetUpStep();

// Indexes the new tokens of each blend row, and drafts for those that ask.
absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch,
                        const WarpWeights* weights);

// No two feeds may write the same line.
absl::Status LaunchFeeds(const LaunchQueue& queue, const Feed* feeds, int32_t count);

// Makes the index of a source that has not wrapped round.
absl::Status LaunchBuildIndex(const LaunchQueue& queue, const SourceView& source);

}  // namespace draftd::blend
