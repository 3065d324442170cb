#include "kernels/blend/step_cuda.cuh"

#include <cuda_pipeline.h>

#include "kernels/blend/scorer_cuda.cuh"
#include "kernels/blend/step_team.h"

namespace draftd::blend {
namespace {

// All that a multiprocessor has registers for. A row gets them all if it has one to itself.
constexpr int kMostWarps = 32;
using LargeTeam = BlockTeam<kMostWarps>;
using SmallTeam = BlockTeam<kMostWarps / 2>;

// Too large for static shared memory. The GPUs with the least give a block 99 KiB.
template <typename Team>
struct BlockState {
  TeamState<Team> step;
  WarpNetwork<Inputs> network;  // Few queries need the head's, so that comes from the cache.
  Row row;
};

template <typename Team>
__global__ void __launch_bounds__(Team::kCount, kMostWarps / Team::kGroups)
    StepKernel(const BatchView batch, const WarpWeights* weights) {
  static_assert(sizeof(BlockState<Team>) <= 99 << 10);
  extern __shared__ __align__(64) std::byte shared[];
  // The compiler would work this address out anew in every task, from a slow special register.
  const uint32_t address =
      __shfl_sync(kWholeWarp, static_cast<uint32_t>(__cvta_generic_to_shared(shared)), 0);
  auto& state = *static_cast<BlockState<Team>*>(__cvta_shared_to_generic(address));
  for (uint32_t i = threadIdx.x; i < sizeof(state.network) / kQuadBytes; i += Team::kCount) {
    __pipeline_memcpy_async(reinterpret_cast<Quad*>(&state.network) + i,
                            reinterpret_cast<const Quad*>(&weights->main) + i, kQuadBytes);
  }
  __pipeline_commit();
  AwaitPreviousKernel();
  AllowNextKernel();
  if (threadIdx.x < sizeof(Row) / sizeof(uint32_t)) {
    reinterpret_cast<uint32_t*>(&state.row)[threadIdx.x] =
        reinterpret_cast<const uint32_t*>(batch.rows + blockIdx.x)[threadIdx.x];
  }
  __pipeline_wait_prior(0);
  __syncthreads();
  if (state.row.index != IndexKind::kBlend) return;
  RunRow<Team>(batch, state.row, WarpScorer(state.network, weights->head), state.step,
               batch.outcomes[blockIdx.x]);
}

template <typename Team>
absl::Status AllowSharedMemory() {
  return CudaStatus(
      cudaFuncSetAttribute(StepKernel<Team>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           sizeof(BlockState<Team>)),
      "blend's shared memory");
}

template <typename Team>
absl::Status LaunchStepWith(const LaunchQueue& queue, const BatchView& batch,
                            const WarpWeights* weights) {
  return Launch(queue, {batch.row_count, Team::kCount, Start::kEarly, sizeof(BlockState<Team>)},
                StepKernel<Team>, batch, weights);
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

absl::Status SetUpStep() {
  DRAFTD_RETURN_IF_ERROR(AllowSharedMemory<LargeTeam>());
  return AllowSharedMemory<SmallTeam>();
}

absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch,
                        const WarpWeights* weights) {
  return batch.row_count <= queue.multiprocessors
             ? LaunchStepWith<LargeTeam>(queue, batch, weights)
             : LaunchStepWith<SmallTeam>(queue, batch, weights);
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
