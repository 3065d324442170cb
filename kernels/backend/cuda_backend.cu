#include "kernels/backend/cuda_backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "kernels/backend/cuda_batch.cuh"
#include "kernels/backend/event_timer.cuh"
#include "kernels/blend/step_cuda.cuh"
#include "kernels/matrix/cuda_ipc.h"
#include "kernels/runtime/cuda_memory.cuh"

namespace draftd {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const CudaOptions& options, const cudaDeviceProp& properties, CudaStream stream,
              std::unique_ptr<CudaMemory> memory, DeviceBytes weights)
      : options_(options),
        name_(absl::StrCat("cuda:", options.ordinal, " (", properties.name, ")")),
        stream_(std::move(stream)),
        queue_{stream_.get(), properties.major >= 9, properties.multiProcessorCount},
        memory_(std::move(memory)),
        weights_(std::move(weights)) {}

  std::string name() const override { return name_; }
  Memory& memory() override { return *memory_; }

  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    for (Slot& slot : slots_) {
      if (slot.busy.exchange(true)) continue;
      absl::Status status = Catching([&] { return RunIn(slot, steps, on_launched); });
      slot.busy = false;
      return status;
    }
    return absl::InternalError("too many batches are running");
  }

  absl::Status BuildIndex(const blend::SourceView& source) override {
    DRAFTD_CUDA_TRY(cudaSetDevice(options_.ordinal));
    const cudaStream_t stream = memory_->side_stream();
    DRAFTD_RETURN_IF_ERROR(Probed(options_.build_probe, stream,
                                  [&] { return blend::LaunchBuildIndex({stream}, source); }));
    DRAFTD_CUDA_TRY(cudaStreamSynchronize(stream));
    return absl::OkStatus();
  }

  std::unique_ptr<mask::Masker> NewMasker() override {
    return mask::MakeCudaMasker(options_.ordinal);
  }

  absl::StatusOr<std::unique_ptr<Peer>> OpenPeer(const PeerHandles& handles) override {
    return OpenCudaPeer(options_.ordinal, handles);
  }

 private:
  // What one running batch needs to itself.
  struct Slot {
    std::atomic<bool> busy = false;
    CudaBatch batch;
    EventTimer timer;
  };

  absl::Status RunIn(Slot& slot, std::span<Work* const> steps, OnLaunched on_launched) {
    DRAFTD_CUDA_TRY(cudaSetDevice(options_.ordinal));
    DRAFTD_RETURN_IF_ERROR(slot.batch.Upload(steps, queue_));
    const auto* weights = reinterpret_cast<const blend::WarpWeights*>(weights_.get());
    const bool timed =
        std::ranges::any_of(steps, [](Work* work) { return work->kernel_time.has_value(); });
    DRAFTD_RETURN_IF_ERROR(Probed(timed ? &slot.timer : options_.batch_probe, queue_.stream,
                                  [&] { return slot.batch.LaunchKernels(queue_, weights); }));
    DRAFTD_RETURN_IF_ERROR(slot.batch.Download(queue_));
    on_launched();
    DRAFTD_RETURN_IF_ERROR(slot.batch.Finish(steps, queue_));
    for (Work* work : steps) {
      if (!work->kernel_time) continue;
      DRAFTD_ASSIGN_OR_RETURN(work->kernel_time, slot.timer.Elapsed());
    }
    return absl::OkStatus();
  }

  template <typename LaunchKernels>
  static absl::Status Probed(KernelProbe* probe, cudaStream_t stream, LaunchKernels launch) {
    if (probe == nullptr) return launch();
    DRAFTD_RETURN_IF_ERROR(probe->BeforeKernels(stream));
    DRAFTD_RETURN_IF_ERROR(launch());
    return probe->AfterKernels(stream);
  }

  const CudaOptions options_;
  const std::string name_;
  const CudaStream stream_;
  const LaunchQueue queue_;
  const std::unique_ptr<CudaMemory> memory_;
  const DeviceBytes weights_;
  std::array<Slot, kMaxRunningBatches> slots_;
};

// Real launches, which prove that this build has code for the GPU, and set up each slot's memory.
absl::Status TryLaunches(Backend& backend, int count) {
  Work work;
  work.rows.resize(1);
  work.outcomes.resize(1);
  work.threshold_tokens = 0;
  Work* const steps[] = {&work};
  absl::Status later;
  DRAFTD_RETURN_IF_ERROR(backend.Run(steps, [&] {
    if (count > 1) later.Update(TryLaunches(backend, count - 1));
  }));
  return later;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options,
                                                         const blend::Weights& weights) {
  int count = 0;
  DRAFTD_CUDA_TRY(cudaGetDeviceCount(&count));
  if (options.ordinal >= count) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is no GPU ", options.ordinal, " among the ", count, " present"));
  }
  cudaDeviceProp properties = {};
  DRAFTD_CUDA_TRY(cudaGetDeviceProperties(&properties, options.ordinal));
  if (properties.major < 8) {
    return absl::FailedPreconditionError(
        absl::StrCat(properties.name, " is older than compute capability 8.0"));
  }
  DRAFTD_CUDA_TRY(cudaSetDevice(options.ordinal));
  DRAFTD_RETURN_IF_ERROR(blend::SetUpStep());
  DRAFTD_ASSIGN_OR_RETURN(CudaStream stream, MakeStream(StreamPriority::kHighest));
  DRAFTD_ASSIGN_OR_RETURN(auto memory, CudaMemory::Create(options.ordinal, stream.get()));
  const blend::WarpWeights arranged(weights);
  DRAFTD_ASSIGN_OR_RETURN(DeviceBytes device_weights, AllocateDevice(sizeof(arranged)));
  DRAFTD_CUDA_TRY(cudaMemcpyAsync(device_weights.get(), &arranged, sizeof(arranged),
                                  cudaMemcpyHostToDevice, stream.get()));
  std::unique_ptr<Backend> backend = std::make_unique<CudaBackend>(
      options, properties, std::move(stream), std::move(memory), std::move(device_weights));
  DRAFTD_RETURN_IF_ERROR(TryLaunches(*backend, Backend::kMaxRunningBatches));
  return backend;
}

}  // namespace draftd
