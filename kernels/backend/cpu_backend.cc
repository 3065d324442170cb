#include "kernels/backend/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/thread_pool.h"
#include "kernels/backend/row_algorithms.h"
#include "kernels/backend/row_queues.h"
#include "kernels/blend/step_cpu.h"
#include "kernels/ngram/scan_cpu.h"
#include "kernels/token_budget/apply_cpu.h"

namespace draftd {
namespace {

template <typename... Algorithms>
void RunRowAlgorithms(std::tuple<Algorithms...> /*list*/, const RowRef& row) {
  ((Algorithms::Takes(row.row()) ? Algorithms::template Run<SingleLane>(*row.batch, row.index)
                                 : void()),
   ...);
}

// Works on each step's arrays where they are.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const blend::Weights& weights, int threads, blend::QueryObserver observer)
      : scorer_(blend::CpuScorer::Create(weights)),
        observer_(std::move(observer)),
        queues_(threads, blend::kInterleavedRows),
        pool_(threads) {}

  std::string name() const override { return "cpu"; }
  Memory& memory() override { return HostMemory(); }

  absl::Status Run(std::span<Work* const> steps, OnLaunched /*on_launched*/) override {
    const Stopwatch watch;
    const int threads = queues_.Fill(steps);
    pool_.Run(threads, [this](int thread) { RunRows(thread); });
    for (Work* work : steps) {
      token_budget::ApplyOnCpu(work->view(), work->likeliest_tokens, work->threshold_tokens);
      if (!work->feeds.empty()) Feed(work->feeds, threads);
    }
    for (Work* work : steps) {
      if (work->kernel_time) work->kernel_time = watch.elapsed();
    }
    return absl::OkStatus();
  }

  void ExpectBatch(size_t rows, Nanoseconds time) override {
    pool_.StayAwake(queues_.ThreadsFor(rows), time);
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
  void RunRows(int thread) {
    for (std::span<const RowRef> rows; !(rows = queues_.Take(thread)).empty();) {
      for (const RowRef& row : rows) {
        RunRowAlgorithms(RowAlgorithms(), row);
        ngram::ScanOnCpu(*row.batch, row.index);
      }
      blend::StepOnCpu(rows, *scorer_, observer_);
    }
  }

  // On those threads that are awake already.
  void Feed(std::span<const blend::Feed> feeds, int threads) {
    std::atomic<int> next = 0;
    pool_.Run(std::min(threads, blend::kInsertJobs), [&](int /*thread*/) {
      for (int job = next++; job < blend::kInsertJobs; job = next++) blend::FeedOnCpu(feeds, job);
    });
  }

  const std::unique_ptr<blend::CpuScorer> scorer_;
  const blend::QueryObserver observer_;
  RowQueues queues_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights, int threads,
                                        blend::QueryObserver observer) {
  return std::make_unique<CpuBackend>(weights, threads, std::move(observer));
}

}  // namespace draftd
