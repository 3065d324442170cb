#include "bench/step_timer.h"
#include "kernels/backend/event_timer.cuh"

namespace draftd::bench {
namespace {

// Several times any GPU's L2. Writing it also keeps the GPU busy while the launches are queued.
constexpr size_t kFlushBytes = size_t{256} << 20;

struct ColdTimer final : EventTimer {
  absl::Status BeforeKernels(cudaStream_t stream) override {
    DRAFTD_CUDA_TRY(cudaMemsetAsync(flush.get(), 0, kFlushBytes, stream));
    return EventTimer::BeforeKernels(stream);
  }

  absl::StatusOr<double> Micros() const {
    DRAFTD_ASSIGN_OR_RETURN(const Nanoseconds time, Elapsed());
    return std::chrono::duration<double, std::micro>(time).count();
  }

  DeviceBytes flush;
};

}  // namespace

absl::StatusOr<TimedBackend> MakeTimedCudaBackend(Timed timed) {
  auto probe = std::make_shared<ColdTimer>();
  DRAFTD_ASSIGN_OR_RETURN(probe->flush, AllocateDevice(kFlushBytes));
  CudaOptions options;
  (timed == Timed::kBatches ? options.batch_probe : options.build_probe) = probe.get();
  DRAFTD_ASSIGN_OR_RETURN(auto backend, MakeCudaBackend(options));
  return TimedBackend{std::move(backend), [probe] { return probe->Micros(); }};
}

}  // namespace draftd::bench
