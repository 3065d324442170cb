// The CUDA mask kernel. This header needs no toolkit.
#pragma once

#include "absl/status/status.h"
#include "kernels/mask/job.h"

struct CUstream_st;

namespace draftd::mask {

// Masks logits on the current GPU, in place, on `stream`. It neither waits nor
// allocates, so a graph can capture it. A job that fails CheckShapes is refused with no launch.
absl::Status LaunchApply(const Job& job, CUstream_st* stream);

}  // namespace draftd::mask
