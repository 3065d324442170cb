// blend on the CPU.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"
#include "kernels/common/batch.h"

namespace draftd::blend {

// Is shown each query that a row of a batch makes. The trainer gets its examples this way.
using QueryObserver = std::function<void(int32_t row, const QueryState& query)>;

// A layer with its weights by input and not by unit, so that a vector instruction serves many units
// and a zero input costs nothing.
template <int kUnits, int kFanIn>
struct CpuLayer {
  using Sums = std::array<int32_t, kUnits>;

  explicit CpuLayer(const Layer<kUnits, kFanIn>& layer)
      : bias(std::to_array(layer.bias)), gain(std::to_array(layer.gain)) {
    for (int unit = 0; unit < kUnits; ++unit) {
      for (int input = 0; input < kFanIn; ++input) {
        weights[input][unit] = int16_t{layer.weights[unit][input]};
      }
    }
  }

  alignas(64) int16_t weights[kFanIn][kUnits];
  Sums bias;
  Sums gain;
};

struct CpuWeights {
  explicit CpuWeights(const Weights& weights) : first(weights.first), second(weights.second) {}

  CpuLayer<kFirstUnits, kInputs> first;
  CpuLayer<kSecondUnits, kFirstUnits> second;
};

// Indexes the new tokens of each blend row, and drafts for those that ask. `observer` may be empty.
void StepOnCpu(const BatchView& batch, const CpuWeights& weights, const QueryObserver& observer);

void FeedOnCpu(std::span<const Feed> feeds);

// Makes the index of a source that has not wrapped round.
void BuildIndexOnCpu(const SourceView& source);

}  // namespace draftd::blend
