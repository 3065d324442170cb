#include "kernels/mask/apply_cpu.h"
#include "kernels/mask/masker.h"

namespace draftd::mask {

std::unique_ptr<Masker> MakeCpuMasker() {
  struct CpuMasker final : Masker {
    absl::Status Apply(const Job& job) override { return ApplyOnCpu(job); }
  };
  return std::make_unique<CpuMasker>();
}

}  // namespace draftd::mask
