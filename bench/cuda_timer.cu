#include "bench/step_timer.h"
#include "kernels/device/cuda_backend.h"
#include "kernels/device/cuda_handles.cuh"

namespace draftd::bench {
namespace {

// Several times any GPU's L2. Writing it also keeps the GPU busy while the launches are queued.
constexpr size_t kFlushBytes = size_t{256} << 20;

struct EventProbe final : KernelProbe {
  absl::Status BeforeKernels(cudaStream_t stream) override {
    DRAFTD_CUDA_TRY(cudaMemsetAsync(flush.get(), 0, kFlushBytes, stream));
    DRAFTD_CUDA_TRY(cudaEventRecord(start.get(), stream));
    return absl::OkStatus();
  }

  absl::Status AfterKernels(cudaStream_t stream) override {
    DRAFTD_CUDA_TRY(cudaEventRecord(stop.get(), stream));
    return absl::OkStatus();
  }

  absl::StatusOr<double> Micros() const {
    float milliseconds = 0;
    DRAFTD_CUDA_TRY(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    return milliseconds * 1000.0;
  }

  DeviceBytes flush;
  CudaEvent start;
  CudaEvent stop;
};

}  // namespace

absl::StatusOr<TimedBackend> MakeTimedCudaBackend(Timed timed) {
  auto probe = std::make_shared<EventProbe>();
  DRAFTD_ASSIGN_OR_RETURN(probe->flush, AllocateDevice(kFlushBytes));
  DRAFTD_ASSIGN_OR_RETURN(probe->start, MakeEvent(cudaEventDefault));
  DRAFTD_ASSIGN_OR_RETURN(probe->stop, MakeEvent(cudaEventDefault));
  CudaOptions options;
  (timed == Timed::kBatches ? options.batch_probe : options.build_probe) = probe.get();
  DRAFTD_ASSIGN_OR_RETURN(auto backend, MakeCudaBackend(options));
  return TimedBackend{std::move(backend), [probe] { return probe->Micros(); }};
}

}  // namespace draftd::bench
