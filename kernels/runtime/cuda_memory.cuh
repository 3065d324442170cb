// A GPU's memory, from a stream-ordered pool: cudaMalloc and cudaFree would stop every batch.
#pragma once

#include <memory>

#include "kernels/runtime/cuda_handles.cuh"
#include "kernels/runtime/memory.h"

namespace draftd {

class CudaMemory final : public Memory {
 public:
  // `batch_stream` is the stream that batches run on. It must outlive this object.
  static absl::StatusOr<std::unique_ptr<CudaMemory>> Create(int ordinal, cudaStream_t batch_stream);

  absl::StatusOr<void*> Grow(void* block, size_t old_bytes, size_t bytes) override;
  absl::StatusOr<void*> Duplicate(const void* block, size_t bytes) override;
  absl::StatusOr<void*> Upload(std::span<const std::byte> contents, size_t bytes) override;
  absl::Status Write(void* destination, std::span<const std::byte> contents) override;
  void Free(void* block) override;

  // Where uploads run, at a lower priority than the batches.
  cudaStream_t side_stream() const { return side_stream_.get(); }

 private:
  CudaMemory(int ordinal, cudaStream_t batch_stream, CudaStream side_stream, CudaPool pool);

  // A new block of `bytes` that starts with `count` bytes from `source`, once `stream` gets there.
  absl::StatusOr<void*> AllocateAndCopy(size_t bytes, const void* source, size_t count,
                                        cudaStream_t stream);

  const int ordinal_;
  const cudaStream_t batch_stream_;
  const CudaStream side_stream_;
  const CudaPool pool_;
};

}  // namespace draftd
