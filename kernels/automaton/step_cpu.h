#pragma once

#include "kernels/common/batch.h"

namespace draftd::automaton {

// Extends the automaton of each row that has one, and drafts for those that ask it to.
void StepOnCpu(const BatchView& batch);

}  // namespace draftd::automaton
