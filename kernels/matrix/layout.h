// The types of a matrix's elements, and where they lie. It uses no library, not even DLPack's
// header, since it is also built into the Python extension.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "kernels/common/portable.h"

namespace draftd {

enum class Dtype : int32_t { kFloat32 = 1, kFloat16, kBfloat16, kInt32 };

DRAFTD_HD int64_t SizeOf(Dtype dtype) {
  return dtype == Dtype::kFloat16 || dtype == Dtype::kBfloat16 ? 2 : 4;
}

// "float32" and so on; for a value that is none of them, its number.
inline std::string NameOf(Dtype dtype) {
  constexpr const char* kNames[] = {"float32", "float16", "bfloat16", "int32"};
  const auto number = static_cast<int32_t>(dtype);
  return dtype >= Dtype::kFloat32 && dtype <= Dtype::kInt32 ? kNames[number - 1]
                                                            : "type " + std::to_string(number);
}

// What is wrong with an argument, as a message for its caller. It is empty if nothing is.
using Flaw = std::string;

// Joins text and integers.
template <typename... Parts>
Flaw MakeFlaw(const Parts&... parts) {
  const auto text = []<typename Part>(const Part& part) -> std::string {
    if constexpr (std::is_integral_v<Part>) {
      return std::to_string(part);
    } else {
      return part;
    }
  };
  return (text(parts) + ...);
}

// Finds a size that is negative, or an offset that would overflow. `view` has the sizes and strides
// of a MatrixView, and the message calls it `name`.
template <typename View>
Flaw FlawInLayout(const View& view, const char* name) {
  const auto fits = [](int64_t step, int64_t count) {
    // Far past any memory, and far enough inside 63 bits that nothing computed from it overflows.
    constexpr int64_t kLongest = int64_t{1} << 56;
    const int64_t longest = (kLongest - 1) / Max<int64_t>(count, 1);
    return -longest <= step && step <= longest;
  };
  if (view.rows >= 0 && view.columns >= 0 && fits(view.row_stride, view.rows - 1) &&
      fits(view.column_stride, view.columns - 1) &&
      (view.columns == 0 || fits(view.rows, view.columns))) {
    return {};
  }
  return MakeFlaw(name, " cannot have ", view.rows, " x ", view.columns, " elements with strides ",
                  view.row_stride, " and ", view.column_stride);
}

}  // namespace draftd
