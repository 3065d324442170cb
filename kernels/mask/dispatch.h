// Where the width of the GPU's mask kernel, which is chosen at run time, becomes a constant.
#pragma once

#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace draftd::mask {

// Returns `function(constant)`, for the one of kWidths that equals `width`.
template <int... kWidths, typename Function>
absl::Status DispatchWidth(int width, Function function) {
  absl::Status status;
  const bool found = ((width == kWidths &&
                       (status.Update(function(std::integral_constant<int, kWidths>())), true)) ||
                      ...);
  return found ? status
               : absl::InvalidArgumentError(
                     absl::StrCat("no mask kernel takes ", width, " vectors a thread"));
}

}  // namespace draftd::mask
