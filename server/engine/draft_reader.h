// From a batch's results to a step's output.
#pragma once

#include "kernels/device/work.h"
#include "server/engine/step.h"

namespace draftd {

// Fills the output's columns from the first `rows` rows of `work`.
void ReadDrafts(const Work& work, size_t rows, bool explain, StepOutput& output);

// Counts a row's tokens by depth, and returns how many are on its longest path.
int32_t CountDraft(const Work& work, size_t row, Policy policy, TokenCounts& counts);

}  // namespace draftd
