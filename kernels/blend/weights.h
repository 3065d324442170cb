// The scorer's weights as a file. docs/blend.md specifies the format.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// The weights must be of kWeightsVersion.
std::string SerializeWeights(const Weights& weights);

// INVALID_ARGUMENT unless the bytes are whole, of a known version, and within the scorer's bounds.
// Weights of version 1 are zero for the inputs that they do not know.
absl::StatusOr<Weights> ParseWeights(absl::string_view bytes);
absl::StatusOr<Weights> ReadWeights(const std::string& path);

// default.weights, which is built in.
const Weights& DefaultWeights();

}  // namespace draftd::blend
