// Writes the inputs of all a query's options at once, one in each lane of a vector.
#pragma once

#include <cstring>

#include "kernels/blend/input_writer.h"

namespace draftd::blend {

using Words = uint32_t __attribute__((vector_size(kOptions * sizeof(uint32_t))));

// Row i of the result is column i of the square. Each row is `stride` words after the last.
inline void Transpose(const void* square, size_t stride, void* result, size_t result_stride) {
  static_assert(kOptions == 8);
  Words rows[8];
  Words pairs[8];
  DRAFTD_UNROLL
  for (size_t i = 0; i < 8; ++i) {
    std::memcpy(&rows[i], static_cast<const uint32_t*>(square) + i * stride, sizeof(Words));
  }
  DRAFTD_UNROLL
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  DRAFTD_UNROLL
  for (int i = 0; i < 8; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    rows[i] = __builtin_shufflevector(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    rows[i + 1] =
        __builtin_shufflevector(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  DRAFTD_UNROLL
  for (size_t i = 0; i < 4; ++i) {
    const Words low = __builtin_shufflevector(rows[i], rows[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    const Words high = __builtin_shufflevector(rows[i], rows[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    std::memcpy(static_cast<uint32_t*>(result) + i * result_stride, &low, sizeof(Words));
    std::memcpy(static_cast<uint32_t*>(result) + (i + 4) * result_stride, &high, sizeof(Words));
  }
}

// The same bytes as a ByteWriter for each option would give.
class OptionWriter {
 public:
  void Put(const Words& values) {
    words_[count_ / 4] |= (values & 0xff) << count_ % 4 * 8;
    ++count_;
  }

  // Leaves that many inputs at zero.
  void Skip(int inputs) { count_ += inputs; }

  template <typename Truths>
  void Flag(const Truths& truths) {
    Put(reinterpret_cast<Words>(truths) & 128);
  }

  // A float's quotient is at most one too high.
  void Share(const Words& parts, uint32_t whole) {
    const auto divisor = static_cast<int32_t>(Max(whole, 1U));
    const auto scaled = reinterpret_cast<Signed>(parts * 128);
    const auto shares = __builtin_convertvector(
        __builtin_convertvector(scaled, Floats) / static_cast<float>(divisor), Signed);
    Put(reinterpret_cast<Words>(shares + (shares * divisor > scaled)));
  }

  // A float's exponent and first four bits are the sixteenths. Counts that it cannot hold exactly
  // give 255 anyway.
  void Log(const Words& counts, uint32_t steps) {
    const auto held = reinterpret_cast<Signed>(counts < 1 << 23 ? counts : 1 << 23);
    const auto bits = reinterpret_cast<Words>(__builtin_convertvector(held + 1, Floats));
    const Words scaled = ((bits >> 19) - 127 * 16) * steps / 16;
    Put(scaled < 255 ? scaled : 255);
  }

  void CopyTo(Inputs& inputs) const {
    DRAFTD_UNROLL
    for (int i = 0; i < kWords; i += kOptions) {
      const int first = Min(i, kWords - kOptions);  // The last square overlaps the one before.
      Transpose(words_ + first, kOptions, inputs.options[0] + 4 * first, kWords);
    }
  }

 private:
  using Signed = int32_t __attribute__((vector_size(sizeof(Words))));
  using Floats = float __attribute__((vector_size(sizeof(Words))));
  static constexpr int kWords = kOptionInputs / 4;

  Words words_[kWords] = {};
  int count_ = 0;
};

}  // namespace draftd::blend
