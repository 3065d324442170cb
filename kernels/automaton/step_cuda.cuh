#pragma once

#include "kernels/common/batch.h"
#include "kernels/common/launch.cuh"

namespace draftd::automaton {

// Extends the automaton of each row that has one, and drafts for those that ask it to.
absl::Status LaunchStep(const LaunchQueue& queue, const BatchView& batch);

}  // namespace draftd::automaton
