#include "kernels/runtime/cuda_memory.cuh"

#include <cstdint>
#include <limits>
#include <utility>

namespace draftd {

absl::StatusOr<std::unique_ptr<CudaMemory>> CudaMemory::Create(int ordinal,
                                                               cudaStream_t batch_stream) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t handle = nullptr;
  DRAFTD_CUDA_TRY(cudaMemPoolCreate(&handle, &properties));
  CudaPool pool(handle);
  // By default the pool gives its free memory back at every synchronisation, which is every batch.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  DRAFTD_CUDA_TRY(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &keep));
  DRAFTD_ASSIGN_OR_RETURN(CudaStream side_stream, MakeStream(StreamPriority::kLowest));
  return std::unique_ptr<CudaMemory>(
      new CudaMemory(ordinal, batch_stream, std::move(side_stream), std::move(pool)));
}

CudaMemory::CudaMemory(int ordinal, cudaStream_t batch_stream, CudaStream side_stream,
                       CudaPool pool)
    : ordinal_(ordinal),
      batch_stream_(batch_stream),
      side_stream_(std::move(side_stream)),
      pool_(std::move(pool)) {}

absl::StatusOr<void*> CudaMemory::Grow(void* block, size_t old_bytes, size_t bytes) {
  DRAFTD_ASSIGN_OR_RETURN(void* grown, AllocateAndCopy(bytes, block, old_bytes, batch_stream_));
  Free(block);
  return grown;
}

absl::StatusOr<void*> CudaMemory::Duplicate(const void* block, size_t bytes) {
  return AllocateAndCopy(bytes, block, bytes, batch_stream_);
}

absl::StatusOr<void*> CudaMemory::Upload(std::span<const std::byte> contents, size_t bytes) {
  const cudaStream_t stream = side_stream_.get();
  DRAFTD_ASSIGN_OR_RETURN(void* block,
                          AllocateAndCopy(bytes, contents.data(), contents.size(), stream));
  const absl::Status copied = CudaStatus(cudaStreamSynchronize(stream), "upload");
  if (copied.ok()) return block;
  Free(block);
  return copied;
}

absl::Status CudaMemory::Write(void* destination, std::span<const std::byte> contents) {
  DRAFTD_CUDA_TRY(cudaSetDevice(ordinal_));
  DRAFTD_CUDA_TRY(cudaMemcpyAsync(destination, contents.data(), contents.size(),
                                  cudaMemcpyHostToDevice, side_stream_.get()));
  return CudaStatus(cudaStreamSynchronize(side_stream_.get()), "upload");
}

void CudaMemory::Free(void* block) {
  if (block == nullptr) return;
  // These fail only in a context that is broken already, which the next batch reports.
  CudaStatus(cudaSetDevice(ordinal_), "cudaSetDevice").IgnoreError();
  CudaStatus(cudaFreeAsync(block, batch_stream_), "cudaFreeAsync").IgnoreError();
}

absl::StatusOr<void*> CudaMemory::AllocateAndCopy(size_t bytes, const void* source, size_t count,
                                                  cudaStream_t stream) {
  DRAFTD_CUDA_TRY(cudaSetDevice(ordinal_));
  void* block = nullptr;
  DRAFTD_CUDA_TRY(cudaMallocFromPoolAsync(&block, bytes, pool_.get(), stream));
  if (count == 0) return block;
  const absl::Status copied = CudaStatus(
      cudaMemcpyAsync(block, source, count, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  if (copied.ok()) return block;
  Free(block);
  return copied;
}

}  // namespace draftd
