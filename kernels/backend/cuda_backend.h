// The CUDA back end. This header needs no toolkit; its function exists if DRAFTD_WITH_CUDA is set.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"

struct CUstream_st;

namespace draftd {

// Lets a benchmark put its own work on the stream, just around the kernels of a batch or of an
// index build.
class KernelProbe {
 public:
  virtual ~KernelProbe() = default;
  virtual absl::Status BeforeKernels(CUstream_st* stream) = 0;
  virtual absl::Status AfterKernels(CUstream_st* stream) = 0;
};

struct CudaOptions {
  int ordinal = 0;
  // Not owned.
  KernelProbe* batch_probe = nullptr;
  KernelProbe* build_probe = nullptr;
};

// Fails if there is no driver, no such GPU, or one older than compute capability 8.0.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaOptions& options, const blend::Weights& weights = blend::DefaultWeights());

}  // namespace draftd
