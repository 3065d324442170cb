// Several steps merged into one batch on the GPU.
#pragma once

#include <span>
#include <vector>

#include "kernels/backend/work.h"
#include "kernels/blend/warp_weights.h"
#include "kernels/ngram/scan_cuda.cuh"
#include "kernels/runtime/kernel_copy.cuh"
#include "kernels/runtime/launch.cuh"
#include "kernels/token_budget/threshold.h"

namespace draftd {

// Reused from batch to batch. Call the methods in the order given; only Finish waits.
class CudaBatch {
 public:
  // Merges the steps and starts their copy to the device.
  absl::Status Upload(std::span<Work* const> steps, const LaunchQueue& queue);
  // Launches only the kernels that some row needs.
  absl::Status LaunchKernels(const LaunchQueue& queue, const blend::WarpWeights* weights) const;
  // Starts the copy of the results. Corpus lines are stored while they travel, and the stream keeps
  // that ahead of whatever comes next.
  absl::Status Download(const LaunchQueue& queue);
  // Hands each step its results.
  absl::Status Finish(std::span<Work* const> steps, const LaunchQueue& queue);

 private:
  // Where a step starts in the merged arrays; after the last step, their sizes.
  struct Offsets {
    void Skip(const Work& work);
    int32_t row = 0;
    int32_t payload = 0;
    int32_t draft = 0;
    int32_t feed = 0;
  };

  Offsets Survey(std::span<Work* const> steps);
  void Gather(std::span<Work* const> steps);
  void Scatter(std::span<Work* const> steps) const;

  Offsets sizes_;
  uint32_t row_algorithms_ = 0;  // A bit for each that some row needs.
  bool any_scan_ = false;
  bool any_blend_ = false;
  std::vector<ngram::Tile> tiles_;
  std::vector<token_budget::Quota> budgets_;
  std::vector<token_budget::Quota> thresholds_;

  Staging staging_;
  KernelCopy copy_;
  Staging::Array<Row> rows_ = {};
  Staging::Array<Token> payload_ = {};
  Staging::Array<ngram::Tile> staged_tiles_ = {};
  Staging::Array<ngram::Score> scores_ = {};
  Staging::Array<token_budget::Quota> staged_thresholds_ = {};
  Staging::Array<token_budget::Quota> staged_budgets_ = {};
  Staging::Array<blend::Feed> feeds_ = {};
  Staging::Array<Outcome> outcomes_ = {};
  Staging::Array<Token> drafts_ = {};
  Staging::Array<blend::Node> nodes_ = {};
};

}  // namespace draftd
