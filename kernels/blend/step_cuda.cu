#include "kernels/blend/step_cuda.cuh"

#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

using Team = BlockTeam<kOptions>;

// Four unsigned inputs times four signed weights, added to `sum`.
__device__ int32_t Dot4(uint32_t inputs, uint32_t weights, int32_t sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(inputs), "r"(weights));
  return sum;
}

// Each thread keeps one hidden unit in registers for all of a row's queries, and runs it on a share
// of the options.
class WarpScorer {
 public:
  __device__ explicit WarpScorer(const Weights& weights) {
    const int unit = Team::index() % kHiddenUnits;
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      hidden_[i] = __ldg(reinterpret_cast<const uint4*>(weights.hidden[unit]) + i);
    bias_ = __ldg(&weights.bias[unit]);
    output_ = __ldg(&weights.output[unit]);
  }

  __device__ void Score(const QueryState& query, int32_t* logits) const {
    const int32_t shared = Accumulate<kOptionWords, kWords>(bias_, query.inputs.query);
#pragma unroll
    for (int first = 0; first < kOptions; first += Team::kCount / kHiddenUnits) {
      const int option = first + Team::index() / kHiddenUnits;
      if (!IsOption(option, query.candidate_count())) continue;
      const int32_t sum = Accumulate<0, kOptionWords>(shared, query.inputs.options[option]);
      const int32_t logit = __reduce_add_sync(kWholeWarp, UnitOutput(sum, output_));
      if (WarpLanes::index() == 0) atomicAdd(&logits[option], logit);
    }
  }

 private:
  static_assert(kOptionInputs % sizeof(uint4) == 0 && kInputs % sizeof(uint4) == 0);
  static constexpr int kOptionWords = kOptionInputs / sizeof(uint4);
  static constexpr int kWords = kInputs / sizeof(uint4);

  template <int kBegin, int kEnd>
  __device__ int32_t Accumulate(int32_t sum, const uint8_t* inputs) const {
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) {
      const uint4 in = reinterpret_cast<const uint4*>(inputs)[i - kBegin];
      const uint4 weights = hidden_[i];
      sum = Dot4(in.x, weights.x,
                 Dot4(in.y, weights.y, Dot4(in.z, weights.z, Dot4(in.w, weights.w, sum))));
    }
    return sum;
  }

  uint4 hidden_[kWords];
  int32_t bias_;
  int32_t output_;
};

__global__ void __launch_bounds__(Team::kCount, 2)
    StepKernel(const BatchView batch, const Weights* weights) {
  __shared__ StepState state;
  __shared__ uint32_t row_words[sizeof(Row) / sizeof(uint32_t)] __attribute__((aligned(16)));
  AllowNextKernel();
  const WarpScorer scorer(*weights);
  if (threadIdx.x < sizeof(Row) / sizeof(uint32_t)) {
    row_words[threadIdx.x] =
        reinterpret_cast<const uint32_t*>(batch.rows + blockIdx.x)[threadIdx.x];
  }
  __syncthreads();
  const Row& row = *reinterpret_cast<const Row*>(row_words);
  if (row.index != IndexKind::kBlend) return;
  RowStep<Team, WarpScorer>(batch, row, batch.outcomes[blockIdx.x], state).Run(scorer);
}

// A block for each line, and a warp for each kind of job.
__global__ void __launch_bounds__(kInsertJobs* kWarpSize) FeedKernel(const Feed* feeds) {
  const Feed& feed = feeds[blockIdx.x];
  const int job = static_cast<int>(threadIdx.x) / kWarpSize;
  Prefetch(&feed.tokens[WarpLanes::index()]);
  AwaitPreviousKernel();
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
  return Launch(queue, {batch.row_count, Team::kCount}, StepKernel, batch, weights);
}

absl::Status LaunchFeeds(const LaunchQueue& queue, const Feed* feeds, int32_t count) {
  return Launch(queue, {count, kInsertJobs * kWarpSize, Start::kEarly}, FeedKernel, feeds);
}

absl::Status LaunchBuildIndex(const LaunchQueue& queue, const SourceView& source) {
  DRAFTD_CUDA_TRY(cudaMemsetAsync(source.index.words, 0,
                                  source.index.word_count() * sizeof(uint32_t), queue.stream));
  const auto blocks =
      static_cast<int>(CeilDiv<uint32_t>(source.end - source.begin, kBuildPositions));
  return Launch(queue, {blocks, kInsertJobs * kBuildPositions}, BuildKernel, source);
}

}  // namespace draftd::blend
