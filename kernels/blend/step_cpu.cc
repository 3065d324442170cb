#include "kernels/blend/step_cpu.h"

#include <algorithm>
#include <bit>

#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

// Adds `inputs`, which are the layer's from `first` on, to `sums`.
template <int kUnits, int kFanIn, size_t kCount>
auto Accumulate(const CpuLayer<kUnits, kFanIn>& layer, typename CpuLayer<kUnits, kFanIn>::Sums sums,
                const uint8_t (&inputs)[kCount], int first) {
  // About half are zero, with no pattern that a branch predictor could learn.
  static_assert(kCount <= 64);
  uint64_t nonzero = 0;
  for (size_t i = 0; i < kCount; ++i) nonzero |= uint64_t{inputs[i] != 0} << i;
  for (; nonzero != 0; nonzero &= nonzero - 1) {
    const int i = std::countr_zero(nonzero);
    const int16_t input = inputs[i];
    const int16_t* row = layer.weights[first + i];
    // A byte times a byte fits 16 bits, which doubles the lanes of the multiplication.
    for (int unit = 0; unit < kUnits; ++unit) sums[unit] += static_cast<int16_t>(input * row[unit]);
  }
  return sums;
}

struct CpuScorer {
  void Score(const QueryState& query, int32_t* logits) const {
    if (observer) observer(row, query);
    if (query.candidate_count() == 0) return;
    const auto shared =
        Accumulate(weights.first, weights.first.bias, query.inputs.query, kOptionInputs);
    for (int option = 0; option < kOptions; ++option) {
      if (!IsOption(option, query.candidate_count())) continue;
      const auto first = Accumulate(weights.first, shared, query.inputs.options[option], 0);
      uint8_t activations[kFirstUnits];
      for (int unit = 0; unit < kFirstUnits; ++unit) {
        activations[unit] = UnitActivation(first[unit], weights.first.gain[unit]);
      }
      const auto second = Accumulate(weights.second, weights.second.bias, activations, 0);
      int32_t logit = 0;
      for (int unit = 0; unit < kSecondUnits; ++unit) {
        logit += UnitOutput(second[unit], weights.second.gain[unit]);
      }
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
