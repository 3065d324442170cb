#include "tests/support/mask_case.h"

#include <algorithm>

namespace draftd::test {
namespace {

int64_t ByteOf(const MaskCase& test, int64_t row, int64_t column) {
  const MatrixView& view = test.logits;
  return test.offset + (row * view.row_stride + column * view.column_stride) * SizeOf(view.dtype);
}

}  // namespace

uint32_t MinusInfinity(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? 0xff800000 : dtype == Dtype::kFloat16 ? 0xfc00 : 0xff80;
}

MaskCase::MaskCase(Dtype dtype, int64_t rows, int64_t columns, int64_t words)
    : logits(MatrixView::Dense(nullptr, dtype, rows, columns)),
      words(words),
      mask_stride(words),
      masks(rows * words, ~0U) {
  Lay(columns, 1, 0);
}

MaskCase MaskCase::Random(std::mt19937_64& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const int64_t rows = 1 + below(9);
  const int64_t columns = 1 + below(below(8) == 0 ? 200'000 : below(2) == 0 ? 3000 : 70);
  const bool reduced = below(5) == 0;
  const int64_t tokens =
      reduced ? columns + below(500) : columns - below(std::min<int64_t>(columns, 100));
  MaskCase made(static_cast<Dtype>(1 + below(3)), rows, columns,
                CeilDiv<int64_t>(tokens, 32) + below(2));
  made.vocab_size = below(3) == 0 ? 0 : tokens;
  const int64_t across = below(6) == 0 ? 2 - 3 * below(2) : 1;
  if (below(10) == 0) {
    made.Lay(1, rows, below(64));
  } else {
    made.Lay((columns * std::abs(across) + below(2) * below(40)) * (below(8) == 0 ? -1 : 1), across,
             below(64));
  }
  // Now and then a token that is outside the vocabulary.
  for (int64_t j = 0; reduced && j < columns; ++j) made.d2t.push_back(below(tokens + 4) - 2 - j);
  int64_t mask_count = rows;
  if (below(2) == 0) {
    mask_count = 1 + below(5);
    for (int64_t i = 0; i < rows; ++i) made.mask_of_row.push_back(below(mask_count + 1) - 1);
  }
  made.mask_stride += below(3);
  made.masks.resize(mask_count * made.mask_stride);
  constexpr double kShares[] = {0, 0.00002, 0.01, 0.5, 0.9, 0.99, 1};
  made.FillMasks(kShares[below(std::size(kShares))], random);
  return made;
}

void MaskCase::Lay(int64_t row_stride, int64_t column_stride, int64_t shift) {
  constexpr int64_t kMargin = 256;
  logits.row_stride = row_stride;
  logits.column_stride = column_stride;
  const Extent extent = ExtentOf(logits, "logits").value();
  offset = kMargin + RoundUp(-extent.begin, kMargin) + shift * SizeOf(logits.dtype);
  memory.resize(RoundUp(offset + extent.end + kMargin, kMargin));
  // NaNs among them. Every byte is odd, so nothing is -inf by chance.
  std::minstd_rand random(memory.size());
  for (uint8_t& byte : memory) byte = random() | 1;
}

void MaskCase::FillMasks(double allowed, std::mt19937_64& random) {
  const bool mostly_allowed = allowed > 0.5;
  std::ranges::fill(masks, mostly_allowed ? ~0U : 0);
  if (allowed == 0 || allowed == 1) return;
  std::geometric_distribution<size_t> gap(mostly_allowed ? 1 - allowed : allowed);
  for (size_t bit = gap(random); bit < 32 * masks.size(); bit += 1 + gap(random)) {
    masks[bit / 32] ^= 1U << bit % 32;
  }
}

void MaskCase::Allow(int64_t mask, const std::vector<int64_t>& tokens) {
  uint32_t* const row = &masks[mask * mask_stride];
  std::fill_n(row, words, 0);
  for (const int64_t token : tokens) row[token / 32] |= 1U << token % 32;
}

mask::Job MaskCase::job() {
  mask::Job job = {.logits = logits,
                   .masks = MatrixView::Dense(masks.data(), Dtype::kInt32,
                                              std::ssize(masks) / mask_stride, words),
                   .vocab_size = vocab_size,
                   .mask_of_row = mask_of_row.empty() ? nullptr : mask_of_row.data(),
                   .d2t = d2t.empty() ? nullptr : d2t.data()};
  job.logits.data = reinterpret_cast<std::byte*>(&memory[offset]);
  job.masks.row_stride = mask_stride;
  return job;
}

uint32_t MaskCase::At(int64_t row, int64_t column) const {
  uint32_t bits = 0;
  std::memcpy(&bits, &memory[ByteOf(*this, row, column)], SizeOf(logits.dtype));
  return bits;
}

std::vector<int64_t> MaskCase::Live(int64_t row) const {
  std::vector<int64_t> live;
  for (int64_t column = 0; column < logits.columns; ++column) {
    if (At(row, column) != MinusInfinity(logits.dtype)) live.push_back(column);
  }
  return live;
}

MaskCase::Result MaskCase::Expected() const {
  Result result = {memory};
  const uint32_t minus_infinity = MinusInfinity(logits.dtype);
  const int64_t tokens = vocab_size == 0 ? 32 * words : vocab_size;
  for (int32_t row = 0; row < logits.rows; ++row) {
    const int64_t mask = mask_of_row.empty() ? row : mask_of_row[row];
    if (mask == -1) continue;
    bool empty = true;
    for (int64_t column = 0; column < logits.columns; ++column) {
      const int64_t token = d2t.empty() ? column : column + d2t[column];
      if (token >= 0 && token < tokens &&
          (masks[mask * mask_stride + token / 32] >> token % 32 & 1) != 0) {
        empty = false;
      } else {
        std::memcpy(&result.memory[ByteOf(*this, row, column)], &minus_infinity,
                    SizeOf(logits.dtype));
      }
    }
    if (empty) result.empty_rows.push_back(row);
  }
  return result;
}

}  // namespace draftd::test
