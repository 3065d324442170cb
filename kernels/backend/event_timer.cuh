// Times kernels on the device's own clock.
#pragma once

#include "base/stopwatch.h"
#include "kernels/backend/cuda_backend.h"
#include "kernels/runtime/cuda_handles.cuh"

namespace draftd {

class EventTimer : public KernelProbe {
 public:
  absl::Status BeforeKernels(cudaStream_t stream) override { return Record(start_, stream); }
  absl::Status AfterKernels(cudaStream_t stream) override { return Record(stop_, stream); }

  // Between the last two of those. Waits for the second.
  absl::StatusOr<Nanoseconds> Elapsed() const {
    float milliseconds = 0;
    DRAFTD_CUDA_TRY(cudaEventSynchronize(stop_.get()));
    DRAFTD_CUDA_TRY(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return Nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
  }

 private:
  static absl::Status Record(CudaEvent& event, cudaStream_t stream) {
    if (!event) {
      DRAFTD_ASSIGN_OR_RETURN(event, MakeEvent(cudaEventDefault));
    }
    return CudaStatus(cudaEventRecord(event.get(), stream), "cudaEventRecord");
  }

  CudaEvent start_;
  CudaEvent stop_;
};

}  // namespace draftd
