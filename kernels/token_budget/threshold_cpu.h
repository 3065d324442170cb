// Applies the batch threshold on the CPU.
#pragma once

#include "kernels/batch/row.h"
#include "kernels/token_budget/threshold.h"

namespace draftd::token_budget {

// Shortens the drafts of the quota's rows to fit it.
void ApplyThresholdOnCpu(const BatchView& batch, const Quota& quota);

}  // namespace draftd::token_budget
