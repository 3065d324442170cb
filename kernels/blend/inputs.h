// The scorer's inputs. None depends on which token is which, so one set of weights serves every
// tokenizer. Any change here needs a new kWeightsVersion.
#pragma once

#include <cstdint>

#include "kernels/batch/blend_layout.h"

namespace draftd::blend {

// A query scores up to 7 candidate tokens and, in the last place, "none of them".
inline constexpr int kOptions = 8;
inline constexpr int kCandidates = kOptions - 1;
inline constexpr int kNoneOfThem = kCandidates;

// Each part of input_writer.h fills exactly its own count of bytes.
inline constexpr int kOptionSourceInputs = 23;
inline constexpr int kOptionOwnInputs = 6 + 4 * kAnchors;
inline constexpr int kOptionInputs = kSources * kOptionSourceInputs + kOptionOwnInputs;
inline constexpr int kQuerySourceInputs = 14;
inline constexpr int kQueryOwnInputs = 8 + 4 * kAnchors;
inline constexpr int kQueryInputs = kSources * kQuerySourceInputs + kQueryOwnInputs;
inline constexpr int kInputs = kOptionInputs + kQueryInputs;

struct alignas(16) Inputs {
  uint8_t options[kOptions][kOptionInputs];
  uint8_t query[kQueryInputs];  // The same for every option.
};

}  // namespace draftd::blend
