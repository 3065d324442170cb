#include "kernels/token_budget/threshold_cuda.cuh"

#include <cub/block/block_scan.cuh>

namespace draftd::token_budget {
namespace {

constexpr int kThreads = 256;

// One block per quota, which carries its sum from one stretch of rows to the next.
__global__ void __launch_bounds__(kThreads)
    ThresholdKernel(const BatchView batch, const Quota* quotas) {
  using Scan = cub::BlockScan<int32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  AwaitPreviousKernel();
  const Quota quota = quotas[blockIdx.x];

  int32_t drafted = 0;
  for (int32_t begin = quota.row_begin; begin < quota.row_end; begin += kThreads) {
    const int32_t row = begin + static_cast<int32_t>(threadIdx.x);
    const int32_t length = row < quota.row_end ? batch.outcomes[row].draft_length : 0;
    int32_t before = 0;
    int32_t total = 0;
    Scan(storage).ExclusiveSum(length, before, total);
    if (length > 0) {
      batch.outcomes[row].draft_length = ThresholdShare(quota, drafted + before, length);
    }
    drafted += total;
    __syncthreads();
  }
}

}  // namespace

absl::Status LaunchThreshold(const LaunchQueue& queue, const BatchView& batch, const Quota* quotas,
                             int32_t quota_count) {
  return Launch(queue, {quota_count, kThreads, Start::kEarly}, ThresholdKernel, batch, quotas);
}

}  // namespace draftd::token_budget
