#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/backend/cpu_backend.h"
#include "kernels/backend/cuda_backend.h"

namespace draftd {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> OpenGpu([[maybe_unused]] int ordinal,
                                                 [[maybe_unused]] const blend::Weights& weights) {
#ifdef DRAFTD_WITH_CUDA
  return MakeCudaBackend({.ordinal = ordinal}, weights);
#else
  return absl::FailedPreconditionError("this build was made without the CUDA toolkit");
#endif
}

}  // namespace

absl::StatusOr<BackendChoice> ChooseBackend(absl::string_view device, const blend::Weights& weights,
                                            int cpu_threads) {
  if (device == "cpu") {
    return BackendChoice{MakeCpuBackend(weights, cpu_threads), "it was asked for"};
  }

  int ordinal = 0;
  absl::string_view number = device;
  const bool numbered =
      absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &ordinal) && ordinal >= 0;
  if (device != "auto" && device != "cuda" && !numbered) {
    return absl::InvalidArgumentError(
        absl::StrCat("device \"", absl::CHexEscape(device), "\" is not auto, cpu, cuda or cuda:N"));
  }

  auto gpu = OpenGpu(ordinal, weights);
  if (gpu.ok()) {
    return BackendChoice{*std::move(gpu),
                         device == "auto" ? "a GPU is present" : "it was asked for"};
  }
  const std::string cause = absl::StrCat("no usable CUDA GPU: ", gpu.status().message());
  if (device == "auto") return BackendChoice{MakeCpuBackend(weights, cpu_threads), cause};
  return absl::FailedPreconditionError(absl::StrCat("device ", device, ": ", cause));
}

}  // namespace draftd
