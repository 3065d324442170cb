#pragma once

#include "kernels/budget/threshold.h"
#include "kernels/common/batch.h"

namespace draftd::budget {

// Shortens the drafts of the quota's rows to fit it.
void ApplyThresholdOnCpu(const BatchView& batch, const Quota& quota);

}  // namespace draftd::budget
