#pragma once

#include "kernels/budget/likeliest.h"

namespace draftd::budget {

// Shortens the blend drafts of the quota's rows to fit it.
void KeepLikeliestOnCpu(const BatchView& batch, const Quota& quota);

}  // namespace draftd::budget
