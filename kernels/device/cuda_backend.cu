#include "kernels/device/cuda_backend.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/blend/step_cuda.cuh"
#include "kernels/device/cuda_batch.cuh"
#include "kernels/device/cuda_ipc.h"
#include "kernels/device/cuda_memory.cuh"
#include "kernels/device/event_timer.cuh"

namespace draftd {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const CudaOptions& options, const cudaDeviceProp& properties, CudaStream stream,
              std::unique_ptr<CudaMemory> memory, DeviceBytes weights)
      : options_(options),
        name_(absl::StrCat("cuda:", options.ordinal, " (", properties.name, ")")),
        stream_(std::move(stream)),
        queue_{stream_.get(), properties.major >= 9},
        memory_(std::move(memory)),
        weights_(std::move(weights)) {}

  std::string name() const override { return name_; }
  Memory& memory() override { return *memory_; }

  absl::Status Run(std::span<Work* const> steps) override {
    DRAFTD_CUDA_TRY(cudaSetDevice(options_.ordinal));
    DRAFTD_RETURN_IF_ERROR(batch_.Upload(steps, queue_));
    const auto* weights = reinterpret_cast<const blend::Weights*>(weights_.get());
    const bool timed =
        std::ranges::any_of(steps, [](Work* work) { return work->kernel_time.has_value(); });
    DRAFTD_RETURN_IF_ERROR(Probed(timed ? &timer_ : options_.batch_probe, queue_.stream,
                                  [&] { return batch_.LaunchKernels(queue_, weights); }));
    DRAFTD_RETURN_IF_ERROR(batch_.Finish(steps, queue_));
    for (Work* work : steps) {
      if (!work->kernel_time) continue;
      DRAFTD_ASSIGN_OR_RETURN(work->kernel_time, timer_.Elapsed());
    }
    return absl::OkStatus();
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
  CudaBatch batch_;
  EventTimer timer_;
};

// A real launch, which proves that this build has code for the GPU, and sets up the staging memory.
absl::Status TryLaunch(Backend& backend) {
  Work work;
  work.rows.resize(1);
  work.outcomes.resize(1);
  work.threshold_tokens = 0;
  Work* const steps[] = {&work};
  return backend.Run(steps);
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
  DRAFTD_ASSIGN_OR_RETURN(CudaStream stream, MakeStream(StreamPriority::kHighest));
  DRAFTD_ASSIGN_OR_RETURN(auto memory, CudaMemory::Create(options.ordinal, stream.get()));
  DRAFTD_ASSIGN_OR_RETURN(DeviceBytes device_weights, AllocateDevice(sizeof(weights)));
  DRAFTD_CUDA_TRY(cudaMemcpyAsync(device_weights.get(), &weights, sizeof(weights),
                                  cudaMemcpyHostToDevice, stream.get()));
  std::unique_ptr<Backend> backend = std::make_unique<CudaBackend>(
      options, properties, std::move(stream), std::move(memory), std::move(device_weights));
  DRAFTD_RETURN_IF_ERROR(TryLaunch(*backend));
  return backend;
}

}  // namespace draftd
