#include "kernels/runtime/kernel_copy.cuh"

#include <algorithm>
#include <atomic>

#include "base/stopwatch.h"

namespace draftd {
namespace {

constexpr int kCopyThreads = 256;
constexpr int kMostCopyBlocks = 64;

struct Copy {
  Copy(std::byte* to, const std::byte* from, size_t bytes)
      : to(reinterpret_cast<uint4*>(to)),
        from(reinterpret_cast<const uint4*>(from)),
        words(bytes / sizeof(uint4)) {}

  int blocks() const {
    return std::clamp<size_t>(CeilDiv<size_t>(words, kCopyThreads), 1, kMostCopyBlocks);
  }

  __device__ void Run() const {
#pragma unroll 4
    for (size_t i = blockIdx.x * kCopyThreads + threadIdx.x; i < words;
         i += gridDim.x * kCopyThreads) {
      to[i] = from[i];
    }
  }

  uint4* to;
  const uint4* from;
  size_t words;
};

__global__ void __launch_bounds__(kCopyThreads) CopyUpKernel(const Copy copy) {
  AllowNextKernel();
  copy.Run();
}

__global__ void __launch_bounds__(kCopyThreads)
    CopyDownKernel(const Copy copy, volatile uint32_t* receipts) {
  AwaitPreviousKernel();
  copy.Run();
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  receipts[blockIdx.x] = 1;
}

}  // namespace

absl::Status KernelCopy::UpTo(const Staging& staging, size_t end, const LaunchQueue& queue) {
  const Staging::Array<std::byte> bytes = {0};
  const Copy copy(staging.device(bytes), staging.host(bytes), end);
  return Launch(queue, {copy.blocks(), kCopyThreads}, CopyUpKernel, copy);
}

absl::Status KernelCopy::DownFrom(const Staging& staging, size_t begin, const LaunchQueue& queue) {
  if (!receipts_) {
    DRAFTD_ASSIGN_OR_RETURN(receipts_, AllocatePinned(kMostCopyBlocks * sizeof(uint32_t)));
  }
  const Staging::Array<std::byte> bytes = {begin};
  const Copy copy(staging.host(bytes), staging.device(bytes), staging.size() - begin);
  auto* const receipts = reinterpret_cast<uint32_t*>(receipts_.get());
  blocks_ = copy.blocks();
  std::fill_n(receipts, blocks_, 0);
  return Launch(queue, {blocks_, kCopyThreads, Start::kEarly}, CopyDownKernel, copy, receipts);
}

absl::Status KernelCopy::Await(cudaStream_t stream) const {
  // A batch that has faulted sends no receipts, and only the runtime can say so.
  constexpr std::chrono::milliseconds kPatience(2);
  auto* const receipts = reinterpret_cast<uint32_t*>(receipts_.get());
  const Stopwatch watch;
  for (int block = 0; block < blocks_;) {
    if (std::atomic_ref(receipts[block]).load(std::memory_order_acquire) != 0) {
      ++block;
    } else if (watch.elapsed() > kPatience) {
      return CudaStatus(cudaStreamSynchronize(stream), "a batch");
    }
  }
  return absl::OkStatus();
}

}  // namespace draftd
