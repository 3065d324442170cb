// Back ends that time their own batches.
#pragma once

#include <functional>
#include <memory>

#include "kernels/backend/backend.h"

namespace draftd::bench {

enum class Timed { kBatches, kIndexBuilds };

struct TimedBackend {
  std::unique_ptr<Backend> backend;
  // The microseconds that the kernels of the last batch, or index build, took.
  std::function<absl::StatusOr<double>()> last_micros;
};

// By the host's clock, with the caches as the last step left them.
TimedBackend MakeTimedCpuBackend(Timed timed, int threads);

// Between CUDA events, with L2 flushed first. The copies to and from the host are left out. Exists
// if DRAFTD_WITH_CUDA is set.
absl::StatusOr<TimedBackend> MakeTimedCudaBackend(Timed timed);

}  // namespace draftd::bench
