#include "kernels/device/cpu_backend.h"

#include <utility>

#include "kernels/automaton/step_cpu.h"
#include "kernels/budget/likeliest_cpu.h"
#include "kernels/budget/threshold_cpu.h"
#include "kernels/ngram/scan_cpu.h"

namespace draftd {
namespace {

// Works on each step's arrays where they are.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const blend::Weights& weights, blend::QueryObserver observer)
      : weights_(weights), observer_(std::move(observer)) {}

  std::string name() const override { return "cpu"; }
  Memory& memory() override { return HostMemory(); }

  absl::Status Run(std::span<Work* const> steps) override {
    for (Work* work : steps) {
      const BatchView batch = work->view();
      automaton::StepOnCpu(batch);
      ngram::ScanOnCpu(batch);
      blend::StepOnCpu(batch, weights_, observer_);
      if (work->likeliest_tokens) {
        budget::KeepLikeliestOnCpu(batch, {0, batch.row_count, *work->likeliest_tokens});
      }
      if (work->threshold_tokens) {
        budget::ApplyThresholdOnCpu(batch, {0, batch.row_count, *work->threshold_tokens});
      }
    }
    for (const Work* work : steps) blend::FeedOnCpu(work->feeds);
    return absl::OkStatus();
  }

  absl::Status BuildIndex(const blend::SourceView& source) override {
    blend::BuildIndexOnCpu(source);
    return absl::OkStatus();
  }

  std::unique_ptr<mask::Masker> NewMasker() override { return mask::MakeCpuMasker(); }

  absl::StatusOr<std::unique_ptr<Peer>> OpenPeer(const PeerHandles& /*handles*/) override {
    return absl::FailedPreconditionError("masking in place needs a daemon that runs on the GPU");
  }

 private:
  const blend::CpuWeights weights_;
  const blend::QueryObserver observer_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights,
                                        blend::QueryObserver observer) {
  return std::make_unique<CpuBackend>(weights, std::move(observer));
}

}  // namespace draftd
