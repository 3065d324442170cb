// Kernel launches, with the start of one kernel hidden behind the end of the last.
#pragma once

#include <cuda_runtime.h>

#include "kernels/runtime/cuda_status.h"

namespace draftd {

// Where a batch's kernels go. Launching never waits for the device.
struct LaunchQueue {
  cudaStream_t stream = nullptr;
  bool can_overlap = false;  // Programmatic dependent launch: compute capability 9.0 and later.
  int multiprocessors = 0;
};

enum class Start {
  kAfterPrevious,
  // As soon as every block of the previous kernel has called AllowNextKernel() or ended. The kernel
  // must call AwaitPreviousKernel() before it touches anything that the previous one does.
  kEarly,
};

struct LaunchShape {
  LaunchShape(dim3 blocks, int threads) : blocks(blocks), threads(threads) {}
  LaunchShape(int blocks, int threads, Start start = Start::kAfterPrevious, size_t shared_bytes = 0)
      : blocks(blocks), threads(threads), start(start), shared_bytes(shared_bytes) {}

  dim3 blocks;
  int threads;
  Start start = Start::kAfterPrevious;
  size_t shared_bytes = 0;  // Of dynamic shared memory.
};

// Does nothing for zero blocks.
template <typename... Parameters, typename... Arguments>
absl::Status Launch(const LaunchQueue& queue, LaunchShape shape, void (*kernel)(Parameters...),
                    const Arguments&... arguments) {
  if (shape.blocks.x == 0) return absl::OkStatus();
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = shape.blocks;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = queue.stream;
  config.attrs = &early;
  config.numAttrs = shape.start == Start::kEarly && queue.can_overlap ? 1 : 0;
  return CudaStatus(cudaLaunchKernelEx(&config, kernel, arguments...), "kernel launch");
}

__device__ inline void AllowNextKernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ inline void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

}  // namespace draftd
