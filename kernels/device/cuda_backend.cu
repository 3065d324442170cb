#include "kernels/device/cuda_backend.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/device/cuda_batch.cuh"
#include "kernels/device/cuda_memory.cuh"

namespace draftd {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const CudaOptions& options, const cudaDeviceProp& properties, CudaStream stream,
              std::unique_ptr<CudaMemory> memory)
      : options_(options),
        name_(absl::StrCat("cuda:", options.ordinal, " (", properties.name, ")")),
        stream_(std::move(stream)),
        queue_{stream_.get(), properties.major >= 9},
        memory_(std::move(memory)) {}

  std::string name() const override { return name_; }
  Memory& memory() override { return *memory_; }

  absl::Status Run(std::span<Work* const> steps) override {
    DRAFTD_CUDA_TRY(cudaSetDevice(options_.ordinal));
    KernelProbe* probe = options_.probe;
    DRAFTD_RETURN_IF_ERROR(batch_.Upload(steps, queue_.stream));
    if (probe != nullptr) DRAFTD_RETURN_IF_ERROR(probe->BeforeKernels(queue_.stream));
    DRAFTD_RETURN_IF_ERROR(batch_.LaunchKernels(queue_));
    if (probe != nullptr) DRAFTD_RETURN_IF_ERROR(probe->AfterKernels(queue_.stream));
    DRAFTD_RETURN_IF_ERROR(batch_.Download(queue_.stream));
    DRAFTD_CUDA_TRY(cudaStreamSynchronize(queue_.stream));
    batch_.Scatter(steps);
    return absl::OkStatus();
  }

 private:
  const CudaOptions options_;
  const std::string name_;
  const CudaStream stream_;
  const LaunchQueue queue_;
  const std::unique_ptr<CudaMemory> memory_;
  CudaBatch batch_;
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

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options) {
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
  std::unique_ptr<Backend> backend =
      std::make_unique<CudaBackend>(options, properties, std::move(stream), std::move(memory));
  DRAFTD_RETURN_IF_ERROR(TryLaunch(*backend));
  return backend;
}

}  // namespace draftd
