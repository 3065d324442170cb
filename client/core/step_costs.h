// How long an engine's steps take, learned from those that it really runs.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "client/core/kalman_filter.h"

namespace draftd::client::core {

struct StepShape {
  int64_t requests;  // That may have drafts.
  int64_t other_tokens;
  int64_t context;            // Tokens in the requests' histories.
  int64_t places;             // For draft tokens.
  double drafted;             // How many of those hold one. The rest hold fillers.
  double skipped_passes = 0;  // Of a head, as a share of all that it could make.
};

// It knows nothing of experts, kernels or hosts. The logarithm of a step's time is a sum:
//   - a level, which follows the machine from step to step;
//   - a curve over the step's tokens, and a leap past the last CUDA graph;
//   - a slope over the histories;
//   - for batches of about its size: an offset, the price of having any drafts, a slope over the
//     places, what a filler saves on a real token, and what skipping a head's passes saves.
// The first guess is a dense model on a GPU. What has not been seen for long grows doubtful.
class StepCosts {
 public:
  // The engine pads a step to the next of its `graph_sizes`, which ascend.
  explicit StepCosts(std::vector<int64_t> graph_sizes);

  // One that was held up counts for little, unless more like it follow.
  void Learn(const StepShape& step, double seconds);

  double Seconds(const StepShape& step) const;
  // The standard deviation of the logarithm of the ratio of their times.
  double Doubt(const StepShape& one, const StepShape& other) const;
  // The share of its time that a step surely gains if one of its fillers is a real token.
  double TokenOverFiller(const StepShape& step) const;

  const std::vector<int64_t>& graph_sizes() const { return graph_sizes_; }
  bool has_learned() const { return has_learned_; }

 private:
  struct Terms {
    double guess;
    std::array<KalmanFilter::Term, 10> sum;
  };

  Terms TermsOf(const StepShape& step) const;

  std::vector<int64_t> graph_sizes_;
  KalmanFilter filter_;
  double noise_;  // The variance of like steps.
  bool has_learned_ = false;
};

}  // namespace draftd::client::core
