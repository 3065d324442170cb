#include "kernels/token_budget/likeliest_cuda.cuh"

#include <cub/block/block_scan.cuh>

namespace draftd::token_budget {
namespace {

constexpr int kThreads = 256;

// One block per quota. Each thread has a run of rows, so one scan orders all ties.
__global__ void __launch_bounds__(kThreads)
    KeepLikeliestKernel(const BatchView batch, const Quota* quotas) {
  using Scan = cub::BlockScan<int32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  AwaitPreviousKernel();
  const Quota quota = quotas[blockIdx.x];
  const int32_t share = CeilDiv(quota.row_end - quota.row_begin, kThreads);
  const int32_t begin = quota.row_begin + static_cast<int32_t>(threadIdx.x) * share;
  const int32_t end = Min(begin + share, quota.row_end);

  // Returns the count in all rows, and leaves in `before` that in the rows of lower threads.
  int32_t before = 0;
  const auto count = [&](uint32_t probability) {
    int32_t own = 0;
    for (int32_t row = begin; row < end; ++row) own += CountAtLeast(batch, row, probability);
    int32_t total = 0;
    Scan(storage).ExclusiveSum(own, before, total);
    __syncthreads();
    return total;
  };
  const uint32_t cut_off = FindCutOff(quota, count);
  int32_t taken = count(cut_off + 1);
  taken -= before;
  count(cut_off);
  CutRows(batch, quota, begin, end, cut_off, taken + before);
}

}  // namespace

absl::Status LaunchKeepLikeliest(const LaunchQueue& queue, const BatchView& batch,
                                 const Quota* quotas, int32_t quota_count) {
  return Launch(queue, {quota_count, kThreads, Start::kEarly}, KeepLikeliestKernel, batch, quotas);
}

}  // namespace draftd::token_budget
