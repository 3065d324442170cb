// The arrays of one batch, laid out alike in pinned and in device memory, so that one copy takes
// them all up and one brings the results down.
#pragma once

#include <cstddef>

#include "kernels/common/portable.h"
#include "kernels/runtime/cuda_handles.cuh"

namespace draftd {

// Use: Reset; Add each array, inputs first and outputs last; Allocate; fill; copy.
class Staging {
 public:
  template <typename T>
  struct Array {
    size_t offset;
  };

  void Reset() { size_ = 0; }

  template <typename T>
  Array<T> Add(size_t count) {
    const Array<T> array = {size_};
    size_ += RoundUp(count * sizeof(T), kAlignment);
    return array;
  }

  // The offset that the next array would get.
  size_t size() const { return size_; }

  // Allocates only when a batch is larger than any before it.
  absl::Status Allocate() {
    if (size_ <= capacity_) return absl::OkStatus();
    const size_t capacity = Max(2 * size_, kLeastCapacity);
    DRAFTD_ASSIGN_OR_RETURN(PinnedBytes host, AllocatePinned(capacity));
    DRAFTD_ASSIGN_OR_RETURN(device_, AllocateDevice(capacity));
    host_ = std::move(host);
    capacity_ = capacity;
    return absl::OkStatus();
  }

  template <typename T>
  T* host(Array<T> array) const {
    return reinterpret_cast<T*>(host_.get() + array.offset);
  }

  template <typename T>
  T* device(Array<T> array) const {
    return reinterpret_cast<T*>(device_.get() + array.offset);
  }

  // On a copy engine. It does not wait.
  absl::Status CopyUpTo(size_t end, cudaStream_t stream) const {
    DRAFTD_CUDA_TRY(
        cudaMemcpyAsync(device_.get(), host_.get(), end, cudaMemcpyHostToDevice, stream));
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kAlignment = 128;
  static constexpr size_t kLeastCapacity = 4 << 20;

  PinnedBytes host_;
  DeviceBytes device_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace draftd
