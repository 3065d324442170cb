// Masks logits on the CPU.
#pragma once

#include "absl/status/status.h"
#include "kernels/mask/job.h"

namespace draftd::mask {

// Masks logits on the host, in place. A job that fails Check is refused, and nothing is written.
absl::Status ApplyOnCpu(const Job& job);

}  // namespace draftd::mask
