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

template <typename Algorithm>
void RunRowAlgorithm(const RowRef& row) {
  if (typename Algorithm::Shared shared; Algorithm::Takes(row.row())) {
    Algorithm::template Run<SoloTeam>(*row.batch, row.index, shared);
  }
}

template <typename... Algorithms>
void RunRowAlgorithms(std::tuple<Algorithms...> /*list*/, const RowRef& row) {
  (RunRowAlgorithm<Algorithms>(row), ...);
}

// Works on each step's arrays where they are.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const blend::Weights& weights, int threads, blend::QueryObserver observer)
      : scorer_(blend::CpuScorer::Create(weights)),
        observer_(std::move(observer)),
        queues_(threads, blend::kInterleavedRows),
        crew_(threads),
        pool_(threads) {}

  std::string name() const override { return "cpu"; }
  Memory& memory() override { return HostMemory(); }

  absl::Status Run(std::span<Work* const> steps, OnLaunched /*on_launched*/) override {
    const Stopwatch watch;
    const int leaders = queues_.Fill(steps);
    const bool wide = !observer_ && std::ranges::any_of(steps, [](const Work* work) {
      return std::ranges::any_of(work->rows, blend::CanUseCrew);
    });
    if (std::ranges::any_of(steps, [](const Work* work) { return !work->drafts.empty(); })) {
      was_wide_ = wide;
    }
    const int threads = WithHelpers(leaders, wide);
    if (threads > leaders) {
      RunWithCrew(leaders, threads);
    } else {
      pool_.Run(threads, [this](int thread) { RunRows(thread, nullptr); });
    }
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
    pool_.StayAwake(WithHelpers(queues_.ThreadsFor(rows), was_wide_), time);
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
  // Rows get helpers if there is one for each. With fewer, the batch would end no sooner.
  int WithHelpers(int leaders, bool wide) const {
    if (!wide || 2 * leaders > pool_.size()) return leaders;
    return std::min(leaders * blend::kMostThreadsPerRow, pool_.size());
  }

  // There is one row for each leader.
  void RunWithCrew(int leaders, int threads) {
    std::atomic<int> rows_left = leaders;
    pool_.Run(threads, [&](int thread) {
      if (thread < leaders) rows_left -= RunRows(thread, &crew_.loop(thread));
      crew_.Help(leaders, thread, [&] { return rows_left == 0; });
    });
  }

  // Returns how many it ran.
  int RunRows(int thread, Crew::Loop* loop) {
    int count = 0;
    for (std::span<const RowRef> rows; !(rows = queues_.Take(thread)).empty();) {
      for (const RowRef& row : rows) {
        RunRowAlgorithms(RowAlgorithms(), row);
        ngram::ScanOnCpu(*row.batch, row.index);
      }
      if (loop != nullptr && rows.size() == 1 && blend::CanUseCrew(rows.front().row())) {
        blend::StepWithCrew(rows.front(), *scorer_, *loop);
      } else {
        blend::StepOnCpu(rows, *scorer_, observer_);
      }
      count += static_cast<int>(rows.size());
    }
    return count;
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
  std::atomic<bool> was_wide_ = false;  // Whether the last drafts could use helpers.
  Crew crew_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights, int threads,
                                        blend::QueryObserver observer) {
  return std::make_unique<CpuBackend>(weights, threads, std::move(observer));
}

}  // namespace draftd
