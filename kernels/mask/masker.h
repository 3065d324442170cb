// Masking for a caller whose masks are on the host, whichever processor does it.
#pragma once

#include <memory>

#include "kernels/mask/job.h"

namespace draftd::mask {

// Keeps its buffers from call to call. Not thread-safe.
class Masker {
 public:
  virtual ~Masker() = default;

  // The logits are on the host or on the masker's GPU, and all else is on the host, with no row
  // pointers. A job that fails Check is refused, and nothing is written. Whatever it returns, it
  // has finished writing.
  virtual absl::Status Apply(const Job& job) = 0;
};

std::unique_ptr<Masker> MakeCpuMasker();

// Part of the CUDA library. Its work has the lowest priority.
std::unique_ptr<Masker> MakeCudaMasker(int ordinal);

}  // namespace draftd::mask
