#include "kernels/automaton/step_cpu.h"
#include "kernels/budget/threshold_cpu.h"
#include "kernels/device/backend.h"
#include "kernels/ngram/scan_cpu.h"

namespace draftd {
namespace {

// Works on each step's arrays where they are.
class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  Memory& memory() override { return HostMemory(); }

  absl::Status Run(std::span<Work* const> steps) override {
    for (Work* work : steps) {
      const BatchView batch = work->view();
      automaton::StepOnCpu(batch);
      ngram::ScanOnCpu(batch);
      if (work->threshold_tokens) {
        budget::ApplyThresholdOnCpu(batch, {0, batch.row_count, *work->threshold_tokens});
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace draftd
