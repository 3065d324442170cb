#include "kernels/blend/step_cpu.h"

#include <algorithm>
#include <array>

#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

using Sums = std::array<int32_t, kHiddenUnits>;

struct CpuScorer {
  Sums Accumulate(Sums sums, std::span<const uint8_t> inputs, int first_input) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int16_t input = inputs[i];
      if (input == 0) continue;
      const int16_t* row = weights.hidden[first_input + i];
      // A byte times a byte fits 16 bits, which doubles the lanes of the multiplication.
      for (int unit = 0; unit < kHiddenUnits; ++unit)
        sums[unit] += static_cast<int16_t>(input * row[unit]);
    }
    return sums;
  }

  void Score(const QueryState& query, int32_t* logits) const {
    if (observer) observer(row, query);
    if (query.candidate_count() == 0) return;
    const Sums shared = Accumulate(std::to_array(weights.bias), query.inputs.query, kOptionInputs);
    for (int option = 0; option < kOptions; ++option) {
      if (!IsOption(option, query.candidate_count())) continue;
      const Sums sums = Accumulate(shared, query.inputs.options[option], 0);
      int32_t logit = 0;
      for (int unit = 0; unit < kHiddenUnits; ++unit)
        logit += UnitOutput(sums[unit], weights.output[unit]);
      logits[option] = logit;
    }
  }

  const CpuWeights& weights;
  const QueryObserver& observer;
  int32_t row;
};

DRAFTD_SIMD_CLONES void StepRow(const BatchView& batch, const CpuScorer& scorer) {
  StepState state;
  RowStep<SoloTeam, CpuScorer>(batch, batch.rows[scorer.row], batch.outcomes[scorer.row], state)
      .Run(scorer);
}

}  // namespace

CpuWeights::CpuWeights(const Weights& weights) {
  for (int unit = 0; unit < kHiddenUnits; ++unit) {
    for (int input = 0; input < kInputs; ++input)
      hidden[input][unit] = int16_t{weights.hidden[unit][input]};
  }
  std::ranges::copy(weights.bias, bias);
  std::ranges::copy(weights.output, output);
}

void StepOnCpu(const BatchView& batch, const CpuWeights& weights, const QueryObserver& observer) {
  for (int32_t i = 0; i < batch.row_count; ++i) {
    if (batch.rows[i].index == IndexKind::kBlend) StepRow(batch, {weights, observer, i});
  }
}

void FeedOnCpu(std::span<const Feed> feeds) {
  for (const Feed& feed : feeds) {
    StoreLine<SingleLane>(feed);
    for (int job = 0; job < kInsertJobs; ++job) IndexLine<SingleLane>(feed, job);
  }
}

void BuildIndexOnCpu(const SourceView& source) {
  std::fill_n(source.index.words, source.index.word_count(), 0);
  // One table at a time, so that it has the cache to itself.
  for (int job = 0; job < kInsertJobs; ++job) {
    for (Position position = source.end; position > source.begin; --position) {
      RunInsertJob(source, job, position - 1);
    }
  }
}

}  // namespace draftd::blend
