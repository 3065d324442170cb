// The one place where the mask kernels' run-time types and widths become template arguments.
#pragma once

#include <cstdint>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/matrix/view.h"

namespace draftd::mask {

// Logits are moved as integers, so those that are kept keep their bits, a NaN's payload included.
template <typename T, T kBits>
struct FloatFormat {
  using Bits = T;
  static constexpr T kMinusInfinity = kBits;
};

// Returns `function(format)`.
template <typename Function>
absl::Status DispatchType(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::kFloat32:
      return function(FloatFormat<uint32_t, 0xff800000>());
    case Dtype::kFloat16:
      return function(FloatFormat<uint16_t, 0xfc00>());
    case Dtype::kBfloat16:
      return function(FloatFormat<uint16_t, 0xff80>());
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("logits must be float32, float16 or bfloat16, not ", NameOf(dtype)));
  }
}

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
