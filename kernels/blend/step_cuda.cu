#include "kernels/blend/step_cuda.cuh"

#include "kernels/blend/scorer_cuda.cuh"
#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

using Team = BlockScorer::Team;

__global__ void __launch_bounds__(Team::kCount, 2)
    StepKernel(const BatchView batch, const Weights* weights) {
  __shared__ StepState state;
  __shared__ uint32_t row_words[sizeof(Row) / sizeof(uint32_t)] __attribute__((aligned(16)));
  __shared__ BlockScorer::Storage storage;
  const BlockScorer scorer(*weights, storage);
  AwaitPreviousKernel();
  AllowNextKernel();
  if (threadIdx.x < sizeof(Row) / sizeof(uint32_t)) {
    row_words[threadIdx.x] =
        reinterpret_cast<const uint32_t*>(batch.rows + blockIdx.x)[threadIdx.x];
  }
  __syncthreads();
  const Row& row = *reinterpret_cast<const Row*>(row_words);
  if (row.index != IndexKind::kBlend) return;
  RowStep<Team>(batch, row, batch.outcomes[blockIdx.x], state).Run(scorer);
}

// A block for each line, and a warp for each kind of job.
__global__ void __launch_bounds__(kInsertJobs* kWarpSize) FeedKernel(const Feed* feeds) {
  const Feed& feed = feeds[blockIdx.x];
  const int job = static_cast<int>(threadIdx.x) / kWarpSize;

  if (job == kOrders) StoreLine<WarpLanes>(feed);
  IndexLine<WarpLanes>(feed, job);
}

constexpr int kBuildPositions = 64;

// The newest positions go first. They fill the buckets, and the older then need no atomics.
__global__ void __launch_bounds__(kInsertJobs* kBuildPositions)
    BuildKernel(const SourceView source) {
  const uint32_t age = blockIdx.x * kBuildPositions + threadIdx.x % kBuildPositions;
  if (age >= source.end - source.begin) return;
  RunInsertJob(source, static_cast<int>(threadIdx.x) / kBuildPositions, source.end - 1 - age);
}

}  // namespace

absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch, const Weights* weights) {
  return Launch(queue, {batch.row_count, Team::kCount, Start::kEarly}, StepKernel, batch, weights);
}

absl::Status LaunchFeeds(const LaunchQueue& queue, const Feed* feeds, int32_t count) {
  return Launch(queue, {count, kInsertJobs * kWarpSize}, FeedKernel, feeds);
}

absl::Status LaunchBuildIndex(const LaunchQueue& queue, const SourceView& source) {
  DRAFTD_CUDA_TRY(cudaMemsetAsync(source.index.words, 0,
                                  source.index.word_count() * sizeof(uint32_t), queue.stream));
  const auto blocks =
      static_cast<int>(CeilDiv<uint32_t>(source.end - source.begin, kBuildPositions));
  return Launch(queue, {blocks, kInsertJobs * kBuildPositions}, BuildKernel, source);
}

}  // namespace draftd::blend
