// The CPU back end.
#pragma once

#include <memory>

#include "kernels/backend/backend.h"
#include "kernels/blend/observer.h"

namespace draftd {

// `threads` share each batch's rows; the caller of Run is one of them.
std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights = blend::DefaultWeights(),
                                        int threads = 1, blend::QueryObserver observer = {});

}  // namespace draftd
