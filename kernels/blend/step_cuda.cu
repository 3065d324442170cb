#include "kernels/blend/step_cuda.cuh"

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
  WarpScorer::Storage scorer;
  Row row;
};

template <typename Word, typename T>
__device__ void CopyTogether(const T& from, T& to) {
  static_assert(sizeof(T) % sizeof(Word) == 0 && alignof(T) >= alignof(Word));
  for (uint32_t i = threadIdx.x; i < sizeof(T) / sizeof(Word); i += blockDim.x) {
    reinterpret_cast<Word*>(&to)[i] = reinterpret_cast<const Word*>(&from)[i];
  }
}

template <typename Team>
__global__ void __launch_bounds__(Team::kCount, kMostWarps / Team::kGroups)
    StepKernel(const BatchView batch, const Weights* weights) {
  static_assert(sizeof(BlockState<Team>) <= 99 << 10);
  extern __shared__ __align__(64) std::byte shared[];
  auto& state = *reinterpret_cast<BlockState<Team>*>(shared);
  CopyTogether<uint4>(weights->main, state.scorer.main);
  AwaitPreviousKernel();
  AllowNextKernel();
  CopyTogether<uint32_t>(batch.rows[blockIdx.x], state.row);
  __syncthreads();
  if (state.row.index != IndexKind::kBlend) return;
  RunRow<Team>(batch, state.row, WarpScorer(state.scorer, weights->head), state.step,
               batch.outcomes[blockIdx.x]);
}

template <typename Team>
absl::Status AllowSharedMemory() {
  return CudaStatus(cudaFuncSetAttribute(StepKernel<Team>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(BlockState<Team>)),
                    "blend's shared memory");
}

template <typename Team>
absl::Status LaunchStepWith(const LaunchQueue& queue, const BatchView& batch, const Weights* weights) {
  return Launch(queue, {batch.row_count, Team::kCount, Start::kEarly, sizeof(BlockState<Team>)}, StepKernel<Team>, batch, weights);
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

absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch, const Weights* weights) {
  return batch.row_count <= queue.multiprocessors ? LaunchStepWith<LargeTeam>(queue, batch, weights)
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
