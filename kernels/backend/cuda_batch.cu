#include "kernels/backend/cuda_batch.cuh"

#include <algorithm>
#include <array>

#include "kernels/backend/row_algorithms.h"
#include "kernels/blend/step_cuda.cuh"
#include "kernels/token_budget/likeliest_cuda.cuh"
#include "kernels/token_budget/threshold_cuda.cuh"

namespace draftd {
namespace {

constexpr int kFullBlocksPerMultiprocessor = 2;
constexpr int kFewWarps = 2;

template <typename Algorithm, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarpSize, kFullBlocksPerMultiprocessor)
    RowKernel(const BatchView batch) {
  __shared__ typename Algorithm::Shared shared;
  AllowNextKernel();
  Algorithm::template Run<BlockTeam<kWarps>>(batch, static_cast<int32_t>(blockIdx.x), shared);
}

// Rows get fewer warps if they would otherwise have to wait for each other's.
template <typename Algorithm>
absl::Status LaunchRowKernel(const LaunchQueue& queue, const BatchView& batch) {
  constexpr int kWarps = Algorithm::kWarps;
  return batch.row_count <= kFullBlocksPerMultiprocessor * queue.multiprocessors
             ? Launch(queue, {batch.row_count, kWarps * kWarpSize}, RowKernel<Algorithm, kWarps>,
                      batch)
             : Launch(queue, {batch.row_count, kFewWarps * kWarpSize},
                      RowKernel<Algorithm, kFewWarps>, batch);
}

// A bit for each of the row algorithms that takes the row.
template <typename... Algorithms>
uint32_t TakenBy(std::tuple<Algorithms...> /*list*/, const Row& row) {
  uint32_t bits = 0;
  int place = 0;
  ((bits |= uint32_t{Algorithms::Takes(row)} << place++), ...);
  return bits;
}

template <typename... Algorithms>
absl::Status LaunchRowKernels(std::tuple<Algorithms...> /*list*/, uint32_t bits,
                              const LaunchQueue& queue, const BatchView& batch) {
  const std::array launches = {LaunchRowKernel<Algorithms>...};
  for (size_t place = 0; place < launches.size(); ++place) {
    if ((bits >> place & 1) != 0) DRAFTD_RETURN_IF_ERROR(launches[place](queue, batch));
  }
  return absl::OkStatus();
}

}  // namespace

void CudaBatch::Offsets::Skip(const Work& work) {
  row += static_cast<int32_t>(work.rows.size());
  payload += static_cast<int32_t>(work.payload.size());
  draft += static_cast<int32_t>(work.drafts.size());
  feed += static_cast<int32_t>(work.feeds.size());
}

absl::Status CudaBatch::Upload(std::span<Work* const> steps, const LaunchQueue& queue) {
  sizes_ = Survey(steps);
  staging_.Reset();
  rows_ = staging_.Add<Row>(sizes_.row);
  payload_ = staging_.Add<Token>(sizes_.payload);
  staged_tiles_ = staging_.Add<ngram::Tile>(tiles_.size());
  scores_ = staging_.Add<ngram::Score>(any_scan_ ? sizes_.row : 0);
  staged_thresholds_ = staging_.Add<token_budget::Quota>(thresholds_.size());
  staged_budgets_ = staging_.Add<token_budget::Quota>(budgets_.size());
  feeds_ = staging_.Add<blend::Feed>(sizes_.feed);
  outcomes_ = staging_.Add<Outcome>(sizes_.row);
  drafts_ = staging_.Add<Token>(sizes_.draft);
  nodes_ = staging_.Add<blend::Node>(any_blend_ ? sizes_.draft : 0);
  DRAFTD_RETURN_IF_ERROR(staging_.Allocate());
  Gather(steps);
  return KernelCopy::UpTo(staging_, drafts_.offset, queue);
}

CudaBatch::Offsets CudaBatch::Survey(std::span<Work* const> steps) {
  row_algorithms_ = 0;
  any_scan_ = any_blend_ = false;
  budgets_.clear();
  tiles_.clear();
  thresholds_.clear();
  Offsets at;
  for (const Work* work : steps) {
    int32_t index = at.row;
    for (const Row& row : work->rows) {
      row_algorithms_ |= TakenBy(RowAlgorithms(), row);
      any_blend_ |= row.index == IndexKind::kBlend;
      any_scan_ |= ngram::IsScanRow(row);
      ngram::AppendTiles(row, index++, tiles_);
    }
    if (work->likeliest_tokens) budgets_.push_back({at.row, index, *work->likeliest_tokens});
    if (work->threshold_tokens) thresholds_.push_back({at.row, index, *work->threshold_tokens});
    at.Skip(*work);
  }
  return at;
}

void CudaBatch::Gather(std::span<Work* const> steps) {
  Offsets at;
  for (const Work* work : steps) {
    // One long copy, which unlike a loop over rows need not first fetch the lines that it fills.
    Row* const rows = staging_.host(rows_) + at.row;
    std::ranges::copy(work->rows, rows);
    for (Row& row : std::span(rows, work == steps.front() ? 0 : work->rows.size())) {
      row.payload_begin += at.payload;
      row.draft_begin += at.draft;
    }
    std::ranges::copy(work->payload, staging_.host(payload_) + at.payload);
    std::ranges::copy(work->feeds, staging_.host(feeds_) + at.feed);
    std::ranges::copy(work->outcomes, staging_.host(outcomes_) + at.row);
    at.Skip(*work);
  }
  std::ranges::copy(tiles_, staging_.host(staged_tiles_));
  std::ranges::copy(budgets_, staging_.host(staged_budgets_));
  std::ranges::copy(thresholds_, staging_.host(staged_thresholds_));
  if (any_scan_) std::fill_n(staging_.host(scores_), sizes_.row, 0);
}

absl::Status CudaBatch::LaunchKernels(const LaunchQueue& queue,
                                      const blend::WarpWeights* weights) const {
  const BatchView batch = {staging_.device(rows_),    staging_.device(outcomes_),
                           staging_.device(payload_), staging_.device(drafts_),
                           staging_.device(nodes_),   sizes_.row};
  DRAFTD_RETURN_IF_ERROR(LaunchRowKernels(RowAlgorithms(), row_algorithms_, queue, batch));
  if (any_scan_) {
    DRAFTD_RETURN_IF_ERROR(
        ngram::LaunchScan(queue, {batch, staging_.device(staged_tiles_),
                                  static_cast<int32_t>(tiles_.size()), staging_.device(scores_)}));
  }
  if (any_blend_) DRAFTD_RETURN_IF_ERROR(blend::LaunchStep(queue, batch, weights));

  DRAFTD_RETURN_IF_ERROR(token_budget::LaunchKeepLikeliest(
      queue, batch, staging_.device(staged_budgets_), static_cast<int32_t>(budgets_.size())));
  return token_budget::LaunchThreshold(queue, batch, staging_.device(staged_thresholds_),
                                       static_cast<int32_t>(thresholds_.size()));
}

absl::Status CudaBatch::Download(const LaunchQueue& queue) {
  DRAFTD_RETURN_IF_ERROR(copy_.DownFrom(staging_, outcomes_.offset, queue));
  return blend::LaunchFeeds(queue, staging_.device(feeds_), sizes_.feed);
}

absl::Status CudaBatch::Finish(std::span<Work* const> steps, const LaunchQueue& queue) {
  DRAFTD_RETURN_IF_ERROR(copy_.Await(queue.stream));
  Scatter(steps);
  return absl::OkStatus();
}

void CudaBatch::Scatter(std::span<Work* const> steps) const {
  Offsets at;
  for (Work* work : steps) {
    std::copy_n(staging_.host(outcomes_) + at.row, work->outcomes.size(), work->outcomes.begin());
    std::copy_n(staging_.host(drafts_) + at.draft, work->drafts.size(), work->drafts.begin());
    if (any_blend_) {
      std::copy_n(staging_.host(nodes_) + at.draft, work->nodes.size(), work->nodes.begin());
    }
    at.Skip(*work);
  }
}

}  // namespace draftd
