// blend on the CPU.
#pragma once

#include <span>

#include "kernels/batch/row_ref.h"
#include "kernels/blend/index.h"
#include "kernels/blend/observer.h"
#include "kernels/blend/scorer_cpu.h"

namespace draftd::blend {

// The most rows that one call takes. They take turns, so one's cache misses overlap another's work.
inline constexpr int32_t kInterleavedRows = 8;

// Indexes the new tokens of each blend row, and drafts for those that ask. `observer` may be empty.
void StepOnCpu(std::span<const RowRef> rows, const CpuScorer& scorer,
               const QueryObserver& observer);

// Does one of the kInsertJobs for all the lines. The jobs share no memory, so they can run at once.
void FeedOnCpu(std::span<const Feed> feeds, int job);

// Makes the index of a source that has not wrapped round.
void BuildIndexOnCpu(const SourceView& source);

}  // namespace draftd::blend
