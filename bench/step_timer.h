// Back ends that time their own batches.
#pragma once

#include <functional>
#include <memory>

#include "kernels/device/backend.h"

namespace draftd::bench {

struct TimedBackend {
  std::unique_ptr<Backend> backend;
  // The microseconds that the last batch's kernels took.
  std::function<absl::StatusOr<double>()> last_batch_micros;
};

// By the host's clock, with the caches as the last step left them.
TimedBackend MakeTimedCpuBackend();

// Between CUDA events, with L2 flushed first. The copies to and from the host are left out. Exists
// if DRAFTD_WITH_CUDA is set.
absl::StatusOr<TimedBackend> MakeTimedCudaBackend();

}  // namespace draftd::bench
