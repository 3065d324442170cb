#include "kernels/device/cpu_backend.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/automaton/step_cpu.h"
#include "kernels/blend/step_cpu.h"
#include "kernels/budget/likeliest_cpu.h"
#include "kernels/budget/threshold_cpu.h"
#include "kernels/ngram/scan_cpu.h"

namespace draftd {
namespace {

// Works on each step's arrays where they are.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const blend::Weights& weights, int threads, blend::QueryObserver observer)
      : scorer_(blend::CpuScorer::Create(weights)),
        threads_(threads),
        observer_(std::move(observer)),
        pool_(threads) {}

  std::string name() const override { return "cpu"; }
  Memory& memory() override { return HostMemory(); }

  absl::Status Run(std::span<Work* const> steps, OnLaunched /*on_launched*/) override {
    const Stopwatch watch;
    Divide(steps);
    pool_.ForEach(shares_.size(), [this](size_t i) { RunShare(shares_[i]); });
    for (Work* work : steps) {
      const BatchView batch = work->view();
      if (work->likeliest_tokens) {
        budget::KeepLikeliestOnCpu(batch, {0, batch.row_count, *work->likeliest_tokens});
      }
      if (work->threshold_tokens) {
        budget::ApplyThresholdOnCpu(batch, {0, batch.row_count, *work->threshold_tokens});
      }
      blend::FeedOnCpu(work->feeds);
    }
    for (Work* work : steps) {
      if (work->kernel_time) work->kernel_time = watch.elapsed();
    }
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
  // A few rows of one step, for one thread.
  struct Share {
    BatchView rows;
    int32_t first;  // In the step.
  };

  void Divide(std::span<Work* const> steps) {
    int32_t rows = 0;
    for (const Work* work : steps) rows += static_cast<int32_t>(work->rows.size());
    const int32_t share_rows = std::clamp(rows / threads_, 1, blend::kInterleavedRows);
    shares_.clear();
    for (Work* work : steps) {
      const BatchView all = work->view();
      for (int32_t first = 0; first < all.row_count; first += share_rows) {
        shares_.push_back({all.Slice(first, std::min(share_rows, all.row_count - first)), first});
      }
    }
  }

  void RunShare(const Share& share) const {
    automaton::StepOnCpu(share.rows);
    ngram::ScanOnCpu(share.rows);
    blend::StepOnCpu(share.rows, *scorer_, observer_, share.first);
  }

  const std::unique_ptr<blend::CpuScorer> scorer_;
  const int threads_;
  const blend::QueryObserver observer_;
  std::vector<Share> shares_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights, int threads,
                                        blend::QueryObserver observer) {
  return std::make_unique<CpuBackend>(weights, threads, std::move(observer));
}

}  // namespace draftd
