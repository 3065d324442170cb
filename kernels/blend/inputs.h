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

DRAFTD_HD bool IsOption(int option, int candidates) {
  return option < candidates || option == kNoneOfThem;
}

// So many more tokens are ranked, and not scored. Only a tree takes them.
inline constexpr int kRunnersUp = 8;
inline constexpr int kRanked = kCandidates + kRunnersUp;

// Each forecast is filed under so many keys, and a query looks them all up.
inline constexpr int kForecastKeys = 5;

// Each part of input_writer.h fills exactly its own count of bytes. Weights of version 1 know only
// the inputs about matches, and those of version 2 the inputs about text.
inline constexpr int kOptionSourceInputs = 23;
inline constexpr int kOptionOwnInputs = 6 + 4 * kAnchors;
inline constexpr int kOptionMatchInputs = kSources * kOptionSourceInputs + kOptionOwnInputs;
inline constexpr int kOptionCountInputs = 2 * kCountOrders + 4;
inline constexpr int kOptionTextInputs = kOptionMatchInputs + kOptionCountInputs;
inline constexpr int kOptionForecastInputs = 5 * kForecastKeys + 7;
inline constexpr int kOptionInputs = kOptionTextInputs + kOptionForecastInputs;
inline constexpr int kQuerySourceInputs = 14;
inline constexpr int kQueryOwnInputs = 8 + 4 * kAnchors;
inline constexpr int kQueryMatchInputs = kSources * kQuerySourceInputs + kQueryOwnInputs;
inline constexpr int kQueryCountInputs = 2 * kCountOrders + 4;
inline constexpr int kQueryTextInputs = kQueryMatchInputs + kQueryCountInputs;
inline constexpr int kQueryForecastInputs = 2 * kForecastKeys + 6;
inline constexpr int kQueryInputs = kQueryTextInputs + kQueryForecastInputs;

// Those of one network.
template <int kOption, int kQuery>
struct alignas(16) InputsOf {
  static constexpr int kPerOption = kOption;
  static constexpr int kPerQuery = kQuery;
  static constexpr int kCount = kOption + kQuery;

  uint8_t options[kOptions][kOption];
  uint8_t query[kQuery];  // The same for every option.
};

using Inputs = InputsOf<kOptionInputs, kQueryInputs>;
using HeadInputs = InputsOf<16, 32>;  // head_inputs.h writes them.

}  // namespace draftd::blend
