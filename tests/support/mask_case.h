// Logits with poison all round them, their masks, and what masking should make of them.
#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/mask/job.h"

namespace draftd::test {

struct MaskCase {
  // Dense, with random bits in the logits and everything allowed.
  MaskCase(Dtype dtype, int64_t rows, int64_t columns, int64_t words);
  // Of any shape, type, stride and alignment, and with any of the optional parts.
  static MaskCase Random(std::mt19937_64& random);

  // Lays the logits out again. `shift` is in elements, from an aligned address.
  void Lay(int64_t row_stride, int64_t column_stride, int64_t shift);
  void FillMasks(double allowed, std::mt19937_64& random);
  // Makes a mask allow only these.
  void Allow(int64_t mask, const std::vector<int64_t>& tokens);

  // On the host, and borrowing from this.
  mask::Job job();
  uint32_t At(int64_t row, int64_t column) const;
  // The columns of a row that are not -inf.
  std::vector<int64_t> Live(int64_t row) const;

  struct Result {
    std::vector<uint8_t> memory;
    std::vector<int32_t> empty_rows;
  };
  // By the definition, one element at a time.
  Result Expected() const;

  MatrixView logits;  // With no data: they start at `offset` in `memory`.
  int64_t offset = 0;
  std::vector<uint8_t> memory;
  int64_t words;
  int64_t mask_stride;
  std::vector<uint32_t> masks;
  int64_t vocab_size = 0;
  std::vector<int32_t> mask_of_row;
  std::vector<int32_t> d2t;
};

uint32_t MinusInfinity(Dtype dtype);

}  // namespace draftd::test
