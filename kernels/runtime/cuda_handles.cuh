// Owners of CUDA runtime objects.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "kernels/runtime/cuda_status.h"

namespace draftd {

template <auto kDestroy>
struct CudaDeleter {
  // Releasing fails only in a context that is broken already, which the next checked call reports.
  template <typename T>
  void operator()(T* handle) const {
    CudaStatus(kDestroy(handle), "release").IgnoreError();
  }
};

using CudaStream = std::unique_ptr<CUstream_st, CudaDeleter<cudaStreamDestroy>>;
using CudaEvent = std::unique_ptr<CUevent_st, CudaDeleter<cudaEventDestroy>>;
using CudaPool = std::unique_ptr<CUmemPoolHandle_st, CudaDeleter<cudaMemPoolDestroy>>;
using DeviceBytes = std::unique_ptr<std::byte, CudaDeleter<cudaFree>>;
using PinnedBytes = std::unique_ptr<std::byte, CudaDeleter<cudaFreeHost>>;

enum class StreamPriority { kLowest, kHighest };

inline absl::StatusOr<CudaStream> MakeStream(StreamPriority priority) {
  int lowest = 0;
  int highest = 0;
  DRAFTD_CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  cudaStream_t stream = nullptr;
  DRAFTD_CUDA_TRY(cudaStreamCreateWithPriority(
      &stream, cudaStreamNonBlocking, priority == StreamPriority::kHighest ? highest : lowest));
  return CudaStream(stream);
}

inline absl::StatusOr<CudaEvent> MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  DRAFTD_CUDA_TRY(cudaEventCreateWithFlags(&event, flags));
  return CudaEvent(event);
}

inline absl::StatusOr<DeviceBytes> AllocateDevice(size_t bytes) {
  void* block = nullptr;
  DRAFTD_CUDA_TRY(cudaMalloc(&block, bytes));
  return DeviceBytes(static_cast<std::byte*>(block));
}

inline absl::StatusOr<PinnedBytes> AllocatePinned(size_t bytes) {
  void* block = nullptr;
  DRAFTD_CUDA_TRY(cudaMallocHost(&block, bytes));
  return PinnedBytes(static_cast<std::byte*>(block));
}

}  // namespace draftd
