#include "kernels/automaton/step_cuda.cuh"

#include "kernels/automaton/step.h"

namespace draftd::automaton {
namespace {

// A row is a chain of dependent loads, so a warp of its own serves it best: rows that shared one
// would wait for each other's branches.
__global__ void __launch_bounds__(kWarpSize) StepKernel(const BatchView batch) {
  AllowNextKernel();
  StepRow<WarpLanes>(batch, static_cast<int32_t>(blockIdx.x));
}

}  // namespace

absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch) {
  return Launch(queue, {batch.row_count, kWarpSize}, StepKernel, batch);
}

}  // namespace draftd::automaton
