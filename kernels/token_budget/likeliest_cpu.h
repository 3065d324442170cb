// Shares out a step's token budget, on the CPU.
#pragma once

#include "kernels/token_budget/likeliest.h"

namespace draftd::token_budget {

// Shortens the blend drafts of the quota's rows to fit it.
void KeepLikeliestOnCpu(const BatchView& batch, const Quota& quota);

}  // namespace draftd::token_budget
