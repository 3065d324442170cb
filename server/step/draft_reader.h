// From a batch's results to a step's output.
#pragma once

#include "kernels/backend/work.h"
#include "server/core/step.h"

namespace draftd {

// Fills the output's columns from the first `rows` rows of `work`.
void ReadDrafts(const Work& work, size_t rows, bool explain, StepOutput& output);

// Adds a row's tokens to the output's counts, and returns how many are on its longest path.
int32_t CountDraft(const Work& work, size_t row, PolicyId policy, StepOutput& output);

}  // namespace draftd
