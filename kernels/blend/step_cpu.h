// blend on the CPU.
#pragma once

#include <span>

#include "base/crew.h"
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

// Whether the row's rounds are wide enough for several threads, and how many they can keep busy.
inline bool CanUseCrew(const Row& row) {
  return row.method == Method::kBlend && row.blend.tree && row.max_draft >= 16;
}
inline constexpr int kMostThreadsPerRow = 8;

// The same result for one such row, whose work the loop's helpers share.
void StepWithCrew(const RowRef& row, const CpuScorer& scorer, Crew::Loop& loop);

// Does one of the kInsertJobs for all the lines. The jobs share no memory, so they can run at once.
void FeedOnCpu(std::span<const Feed> feeds, int job);

// Makes the index of a source that has not wrapped round.
void BuildIndexOnCpu(const SourceView& source);

}  // namespace draftd::blend
