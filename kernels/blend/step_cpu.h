// blend on the CPU.
#pragma once

#include <span>

#include "kernels/blend/observer.h"
#include "kernels/blend/scorer_cpu.h"
#include "kernels/common/batch.h"

namespace draftd::blend {

// The most rows that one call takes. They take turns, so one's cache misses overlap another's work.
inline constexpr int32_t kInterleavedRows = 8;

// Indexes the new tokens of each blend row, and drafts for those that ask. `observer` may be empty;
// for it, rows are numbered from `first_row`.
void StepOnCpu(const BatchView& batch, const CpuScorer& scorer, const QueryObserver& observer,
               int32_t first_row);

void FeedOnCpu(std::span<const Feed> feeds);

// Makes the index of a source that has not wrapped round.
void BuildIndexOnCpu(const SourceView& source);

}  // namespace draftd::blend
