// Moves a batch's staging memory with kernels, through the mapping of its pinned half. A copy
// engine needs a hand-over to or from the compute engine, which takes longer than a few kilobytes
// do.
#pragma once

#include <cstddef>

#include "kernels/runtime/launch.cuh"
#include "kernels/runtime/staging.cuh"

namespace draftd {

// For one batch at a time.
class KernelCopy {
 public:
  // Neither waits. A kernel may start early after the copy up.
  static absl::Status UpTo(const Staging& staging, size_t end, const LaunchQueue& queue);
  absl::Status DownFrom(const Staging& staging, size_t begin, const LaunchQueue& queue);
  // Returns when the copy down has arrived, whatever has been launched after it.
  absl::Status Await(cudaStream_t stream) const;

 private:
  // A word for each block of the copy down, which it sets when its part has arrived.
  PinnedBytes receipts_;
  int blocks_ = 0;
};

}  // namespace draftd
