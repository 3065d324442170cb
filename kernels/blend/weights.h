// The scorer's weights as a file. docs/design/formats.md specifies the format.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

std::string SerializeWeights(const Weights& weights);

// INVALID_ARGUMENT unless the bytes are whole, of a known version, and within the scorer's bounds.
// An older file is widened: the inputs that it does not know get weights of zero, and it gets
// the built-in network for heads.
absl::StatusOr<Weights> ParseWeights(absl::string_view bytes);
absl::StatusOr<Weights> ReadWeights(const std::string& path);

// False for older weights, and for those that were trained on text alone. Forecasts would only
// take the places of better candidates.
bool WeighsForecasts(const Weights& weights);

// default.weights, which is built in.
const Weights& DefaultWeights();

}  // namespace draftd::blend
