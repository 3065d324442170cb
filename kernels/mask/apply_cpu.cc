#include "kernels/mask/apply_cpu.h"

#include "base/status_macros.h"
#include "kernels/mask/masker.h"
#include "kernels/mask/rows_cpu.h"

namespace draftd::mask {
namespace {

DRAFTD_SIMD_CLONES void MaskWithWidestVectors(const Job& job) { MaskRows(job); }

}  // namespace

absl::Status ApplyOnCpu(const Job& job) {
  if (!job.logits.on_host() || !job.masks.on_host()) {
    return absl::InvalidArgumentError("the CPU cannot mask with tensors that are on a GPU");
  }
  DRAFTD_RETURN_IF_ERROR(Check(job));
  MaskWithWidestVectors(job);
  return absl::OkStatus();
}

std::unique_ptr<Masker> MakeCpuMasker() {
  struct CpuMasker final : Masker {
    absl::Status Apply(const Job& job) override { return ApplyOnCpu(job); }
  };
  return std::make_unique<CpuMasker>();
}

}  // namespace draftd::mask
