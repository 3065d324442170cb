// The rule that both mask kernels follow, for one row. Like rules.h, it uses no library.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/mask/rules.h"

namespace draftd::mask {

// Logits are moved as integers, so those that are kept keep their bits, a NaN's payload included.
template <typename T, T kBits>
struct FloatFormat {
  using Bits = T;
  static constexpr T kMinusInfinity = kBits;
};

// Returns `function(format)`, for the type of a checked job's logits.
template <typename Function>
auto DispatchType(Dtype dtype, Function function) {
  if (dtype == Dtype::kFloat32) return function(FloatFormat<uint32_t, 0xff800000>());
  if (dtype == Dtype::kFloat16) return function(FloatFormat<uint16_t, 0xfc00>());
  return function(FloatFormat<uint16_t, 0xff80>());
}

// A checked job, with all that its rows have in common worked out. It is small because at a few
// rows a kernel's time is mostly cache misses, and its arguments are the first.
struct Plan {
  template <typename Job>
  explicit Plan(const Job& job)
      : logits(job.logit_rows == nullptr ? job.logits.data
                                         : static_cast<const void*>(job.logit_rows)),
        masks(job.mask_rows == nullptr ? job.masks.data : static_cast<const void*>(job.mask_rows)),
        logits_pitch(job.logits.row_stride * SizeOf(job.logits.dtype)),
        masks_pitch(job.masks.row_stride * SizeOf(Dtype::kInt32)),
        has_allowed(job.has_allowed),
        columns(static_cast<uint32_t>(job.logits.columns)),
        tokens(static_cast<uint32_t>(job.vocab_size == 0 ? job.masks.columns * kWordBits
                                                         : job.vocab_size)),
        mask_count(static_cast<uint32_t>(job.masks.rows)),
        logits_by_pointer(job.logit_rows != nullptr),
        masks_by_pointer(job.mask_rows != nullptr),
        mask_of_row(job.mask_of_row),
        d2t(job.d2t),
        column_stride(job.logits.column_stride) {
    if (d2t == nullptr) tokens = Min(tokens, columns);
  }

  // Whether finding a row takes a load.
  bool indirect() const { return logits_by_pointer || masks_by_pointer || mask_of_row != nullptr; }
  // Whether a row's logits lie side by side, in the order of its mask's bits.
  bool in_order() const { return d2t == nullptr && column_stride == 1; }

  const void* logits;
  const void* masks;
  int64_t logits_pitch;
  int64_t masks_pitch;
  uint8_t* has_allowed;
  uint32_t columns;
  uint32_t tokens;
  uint32_t mask_count;
  bool logits_by_pointer;
  bool masks_by_pointer;
  const int32_t* mask_of_row;
  const int32_t* d2t;
  int64_t column_stride;
};

// The lowest `count` bits, for any count.
DRAFTD_HD uint32_t LowBits(uint32_t count) {
#ifdef __CUDA_ARCH__
  return __funnelshift_lc(~0U, 0, count);
#else
  return count >= kWordBits ? ~0U : (1U << count) - 1;
#endif
}

class Row {
 public:
  // `indirect` may be false only if the plan is not.
  DRAFTD_HD Row(const Plan& plan, uint32_t row, bool indirect = true)
      : logits_(const_cast<void*>(
            Find(plan.logits, indirect && plan.logits_by_pointer, plan.logits_pitch, row))) {
    const bool mapped = indirect && plan.mask_of_row != nullptr;
    const uint32_t index = mapped ? plan.mask_of_row[row] : row;
    skipped_ = mapped && static_cast<int32_t>(index) == kSkipRow;
    // An index in a GPU's memory cannot be checked before the launch. A bad one allows nothing.
    if (mapped && index >= plan.mask_count) return;
    words_ = static_cast<const uint32_t*>(
        Find(plan.masks, indirect && plan.masks_by_pointer, plan.masks_pitch, index));
    tokens_ = plan.tokens;
  }

  DRAFTD_HD bool skipped() const { return skipped_; }
  DRAFTD_HD void* logits() const { return logits_; }

  // Any word, in the mask or not, without the bits that stand for no token.
  DRAFTD_HD uint32_t Word(int32_t index) const {
    const uint32_t first = static_cast<uint32_t>(index) * kWordBits;
    // Only the load is conditional, so that a GPU thread can have several in flight.
    const uint32_t word = first < tokens_ ? words_[index] : 0;
    return word & LowBits(tokens_ - first);
  }

  // Masks one column, whether or not the plan is in order. Returns whether it is kept.
  template <typename Format>
  DRAFTD_HD bool MaskColumn(const Plan& plan, int64_t column) const {
    const int64_t token = plan.d2t == nullptr ? column : column + plan.d2t[column];
    if (token >= 0 && token < tokens_ &&
        (words_[token / kWordBits] >> token % kWordBits & 1) != 0) {
      return true;
    }
    static_cast<typename Format::Bits*>(logits_)[column * plan.column_stride] =
        Format::kMinusInfinity;
    return false;
  }

 private:
  static DRAFTD_HD const void* Find(const void* base, bool by_pointer, int64_t pitch,
                                    uint32_t row) {
    return by_pointer ? static_cast<const void* const*>(base)[row]
                      : static_cast<const std::byte*>(base) + row * pitch;
  }

  void* logits_;
  const uint32_t* words_ = nullptr;
  uint32_t tokens_ = 0;
  bool skipped_;
};

}  // namespace draftd::mask
