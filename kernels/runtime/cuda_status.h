// CUDA's error codes as absl::Status.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {

// RESOURCE_EXHAUSTED if the device is out of memory, which passes; otherwise INTERNAL.
inline absl::Status CudaStatus(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Cleared, or CUB's next check of the last error would report this one again.
  static_cast<void>(cudaGetLastError());
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(call, ": ", cudaGetErrorString(error))};
}

}  // namespace draftd

#define DRAFTD_CUDA_TRY(call) DRAFTD_RETURN_IF_ERROR(::draftd::CudaStatus(call, #call))
