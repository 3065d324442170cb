// blend on the CPU.
#pragma once

#include <functional>
#include <span>

#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"
#include "kernels/common/batch.h"

namespace draftd::blend {

// Is shown each query that a row of a batch makes. The trainer gets its examples this way.
using QueryObserver = std::function<void(int32_t row, const QueryState& query)>;

// The weights by input and not by unit, so that a vector instruction serves many units and a zero
// input costs nothing.
struct CpuWeights {
  explicit CpuWeights(const Weights& weights);

  alignas(64) int16_t hidden[kInputs][kHiddenUnits];
  int32_t bias[kHiddenUnits];
  int32_t output[kHiddenUnits];
};

// Indexes the new tokens of each blend row, and drafts for those that ask. `observer` may be empty.
void StepOnCpu(const BatchView& batch, const CpuWeights& weights, const QueryObserver& observer);

void FeedOnCpu(std::span<const Feed> feeds);

// Makes the index of a source that has not wrapped round.
void BuildIndexOnCpu(const SourceView& source);

}  // namespace draftd::blend
