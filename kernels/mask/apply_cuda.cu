#include "kernels/mask/apply_cuda.h"

#include "kernels/mask/dispatch.h"
#include "kernels/mask/row.h"
#include "kernels/runtime/lanes.h"
#include "kernels/runtime/launch.cuh"

namespace draftd::mask {
namespace {

constexpr int kThreads = 256;
// As many as fit. When little is banned, time goes in waiting for the masks.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kBlocksPerSm = 8;
#else
constexpr int kBlocksPerSm = 4;
#endif
constexpr int64_t kRowsPerLaunch = 65535;  // The height of a grid.
using Vector = uint4;

// The part of a row that one warp masks: kVectors runs of 32 vectors.
//
// Columns are counted here from the last 32-element boundary before the row, and the mask's bits
// are shifted to suit. So every vector is aligned, whatever the row's address.
template <typename Format, int kVectors>
class Tile {
 public:
  using Bits = typename Format::Bits;
  static constexpr int kColumns = sizeof(Vector) / sizeof(Bits);  // Of a vector.
  static constexpr int kWords = kVectors * kColumns;
  static_assert(kWords <= kWarpSize);

  __device__ Tile(const Plan& plan, const Row& row)
      : first_word_((blockIdx.x * kThreads + threadIdx.x) / kWarpSize * kWords),
        lead_(reinterpret_cast<uintptr_t>(row.logits()) / sizeof(Bits) % kWordBits),
        end_(plan.columns + lead_),
        logits_(static_cast<Bits*>(row.logits()) - lead_ + first_word_ * kWordBits) {}

  __device__ void Mask(const Plan& plan, const Row& row) const {
    const int lane = WarpLanes::index();
    const int index = first_word_ + lane % kWords;
    const uint32_t earlier = row.Word(first_word_ - kWarpSize + lane);
    const uint32_t word = row.Word(index);
    const uint32_t kept = lead_ == 0 ? word
                                     : __funnelshift_l(row.Word(index - 1), word, lead_) |
                                           (index == 0 ? LowBits(lead_) : 0);
    const uint32_t banned = ~kept & LowBits(end_ - Min<uint32_t>(index * kWordBits, end_));

    // Stores to one address queue up in L2: if every warp reported, they would take longer than
    // the masking. So a warp leaves it to an earlier one that it can see has a reason to.
    if (!__any_sync(kWholeWarp, earlier != 0) && word != 0 && plan.has_allowed != nullptr) {
      plan.has_allowed[blockIdx.y] = 1;
    }
    // A few single stores beat whole vectors, since nothing waits for a load.
    constexpr int kFew = 5;
    if (__any_sync(kWholeWarp, __popc(banned) > kFew)) {
      BanVectors(banned);
    } else if (lane < kWords) {
      BanEach(logits_ + lane * kWordBits, banned);
    }
  }

 private:
  static __device__ void BanEach(Bits* logits, uint32_t banned) {
#pragma unroll 1
    for (; banned != 0; banned &= banned - 1) logits[__ffs(banned) - 1] = Format::kMinusInfinity;
  }

  static __device__ Vector Ban(Vector vector, uint32_t banned) {
    constexpr bool kHalves = sizeof(Bits) == 2;
    constexpr uint32_t kFill = Format::kMinusInfinity * (kHalves ? 0x10001U : 1U);
    const auto ban = [&](uint32_t word, int i) {
      const uint32_t select =
          kHalves ? ((banned >> 2 * i & 3) * 0x8001 & 0x10001) * 0xffff : 0U - (banned >> i & 1);
      return (word & ~select) | (kFill & select);
    };
    return {ban(vector.x, 0), ban(vector.y, 1), ban(vector.z, 2), ban(vector.w, 3)};
  }

  // All loads are in flight before the first store. A vector that is all banned needs none.
  __device__ void BanVectors(uint32_t banned) const {
    constexpr uint32_t kAll = (1U << kColumns) - 1;
    Vector* const vectors = reinterpret_cast<Vector*>(logits_) + WarpLanes::index();
    uint32_t bits[kVectors];
    bool whole[kVectors];
    Vector values[kVectors] = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int bit = (i * kWarpSize + WarpLanes::index()) * kColumns;
      bits[i] = __shfl_sync(kWholeWarp, banned, bit / kWordBits) >> bit % kWordBits & kAll;
      // What lies beside the row may be another's, which must not be written even with itself.
      const uint32_t column = first_word_ * kWordBits + bit;
      whole[i] = bits[i] != 0 && column >= lead_ && column + kColumns <= end_;
      if (whole[i] && bits[i] != kAll) values[i] = vectors[i * kWarpSize];
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (whole[i]) {
        vectors[i * kWarpSize] = Ban(values[i], bits[i]);
      } else {
        BanEach(reinterpret_cast<Bits*>(vectors + i * kWarpSize), bits[i]);
      }
    }
  }

  const int first_word_;
  const uint32_t lead_;
  const uint32_t end_;
  Bits* const logits_;
};

__device__ void NoteSkipped(const Plan& plan) {
  if (blockIdx.x == 0 && threadIdx.x == 0 && plan.has_allowed != nullptr) {
    plan.has_allowed[blockIdx.y] = 1;
  }
}

template <typename Format, int kVectors, bool kIndirect>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) TileKernel(const Plan plan) {
  const Row row(plan, blockIdx.y, kIndirect);
  if (row.skipped()) return NoteSkipped(plan);
  Tile<Format, kVectors>(plan, row).Mask(plan, row);
}

// For logits that are not in the mask's order: a thread for each.
template <typename Format>
__global__ void __launch_bounds__(kThreads) ColumnKernel(const Plan plan) {
  const Row row(plan, blockIdx.y);
  if (row.skipped()) return NoteSkipped(plan);
  const uint32_t column = blockIdx.x * kThreads + threadIdx.x;
  const bool kept = column < plan.columns && row.MaskColumn<Format>(plan, column);
  if (__syncthreads_or(kept) && threadIdx.x == 0 && plan.has_allowed != nullptr) {
    plan.has_allowed[blockIdx.y] = 1;
  }
}

template <typename Format>
absl::Status LaunchRows(const Job& job, const LaunchQueue& queue) {
  const Plan plan(job);
  const auto launch = [&](auto* kernel, int64_t columns, int64_t block_columns) {
    const dim3 grid(CeilDiv(columns, block_columns), job.logits.rows);
    return Launch(queue, {grid, kThreads}, kernel, plan);
  };
  if (!plan.in_order()) return launch(ColumnKernel<Format>, plan.columns, kThreads);
  // A small job is spread thin, for latency. A large one keeps more loads in flight.
  constexpr int64_t kSmallJobBytes = 2 << 20;
  return DispatchWidth<1, 4>(job.logits.bytes() <= kSmallJobBytes ? 1 : 4, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    return launch(
        plan.indirect() ? TileKernel<Format, kVectors, true> : TileKernel<Format, kVectors, false>,
        plan.columns + kWordBits - 1, kThreads * Tile<Format, kVectors>::kWords);
  });
}

}  // namespace

absl::Status LaunchApply(const Job& job, cudaStream_t stream) {
  if (job.logits.on_host() || job.masks.on_host()) {
    return absl::InvalidArgumentError("the GPU cannot mask with tensors that are on the host");
  }
  DRAFTD_RETURN_IF_ERROR(CheckShapes(job));
  for (int64_t first = 0; first < job.logits.rows; first += kRowsPerLaunch) {
    DRAFTD_RETURN_IF_ERROR(DispatchType(job.logits.dtype, [&](auto format) {
      return LaunchRows<decltype(format)>(job.Rows(first, kRowsPerLaunch), {stream});
    }));
  }
  return absl::OkStatus();
}

}  // namespace draftd::mask
