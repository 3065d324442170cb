#pragma once

#include <memory>

#include "kernels/blend/step_cpu.h"
#include "kernels/device/backend.h"

namespace draftd {

std::unique_ptr<Backend> MakeCpuBackend(const blend::Weights& weights = blend::DefaultWeights(),
                                        blend::QueryObserver observer = {});

}  // namespace draftd
