// What makes a job valid, and which masks it uses. The daemon and both clients go by these rules.
//
// It uses no library, since it is also built into the Python extension. job.h does, so `Job` here
// is any type with the fields of mask::Job, and `View` any with those of MatrixView.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <unordered_map>
#include <vector>

#include "kernels/matrix/layout.h"

namespace draftd::mask {

// Token t is bit t % 32 of word t / 32 of a mask. A 1 allows it, and a 0 sets its logit to -inf.
inline constexpr int kWordBits = 32;
inline constexpr int32_t kSkipRow = -1;
// Of logits in a row, of words in a mask, and of rows.
inline constexpr int64_t kMaxDimension = 1 << 25;

template <typename View>
Flaw FlawInSize(const View& view, const char* name) {
  if (Flaw flaw = FlawInLayout(view, name); !flaw.empty()) return flaw;
  if (view.columns > 0 && view.columns <= kMaxDimension && view.rows <= kMaxDimension) return {};
  return MakeFlaw(name, " have ", view.rows, " rows of ", view.columns,
                  " columns: there must be a column, and at most ", kMaxDimension, " of each");
}

// All that can be said of a job's logits without its masks.
template <typename Job>
Flaw FlawInLogits(const Job& job) {
  const auto& logits = job.logits;
  if (logits.dtype < Dtype::kFloat32 || logits.dtype > Dtype::kBfloat16) {
    return MakeFlaw("logits must be float32, float16 or bfloat16, not ", NameOf(logits.dtype));
  }
  if (Flaw flaw = FlawInSize(logits, "logits"); !flaw.empty()) return flaw;
  // Elements that share an address would each get the other's mask.
  const int64_t down = std::abs(logits.row_stride);
  const int64_t across = std::abs(logits.column_stride);
  const bool rows_overlap = job.logit_rows == nullptr && logits.rows > 1 &&
                            down <= (logits.columns - 1) * across &&
                            (down == 0 || across <= (logits.rows - 1) * down);
  if (!rows_overlap && (logits.columns == 1 || across != 0)) return {};
  return MakeFlaw("logits of ", logits.rows, " x ", logits.columns, " overlap with strides ",
                  logits.row_stride, " and ", logits.column_stride);
}

// Finds masks of `words` that look as if they had an integer for each token, and not a bit.
// `tokens` is 0 if it is not known.
inline Flaw FlawInPacking(int64_t words, int64_t tokens) {
  // A bitmask may be padded well past its tokens, but not to 16 times their number of bits.
  // For a handful of tokens, padding and a mistake look alike.
  const bool unpacked = words == tokens || words > Max<int64_t>(64, tokens / 2);
  if (tokens < 8 || !unpacked) return {};
  return MakeFlaw("masks of ", words, " integers for ", tokens,
                  " tokens are not bitmasks: a mask has one bit for each token, so it should have ",
                  CeilDiv<int64_t>(tokens, kWordBits));
}

// Looks at types, shapes and strides. It reads no array, and does not look at `data`.
template <typename Job>
Flaw FlawInShapes(const Job& job) {
  const auto& logits = job.logits;
  const auto& masks = job.masks;
  if (Flaw flaw = FlawInLogits(job); !flaw.empty()) return flaw;
  if (masks.dtype != Dtype::kInt32) {
    return MakeFlaw("masks must be int32, not ", NameOf(masks.dtype));
  }
  if (Flaw flaw = FlawInSize(masks, "masks"); !flaw.empty()) return flaw;
  if (masks.column_stride != 1 && masks.columns > 1) {
    return MakeFlaw("the words of a mask must be side by side, not ", masks.column_stride,
                    " apart");
  }
  if (job.mask_of_row == nullptr && masks.rows != logits.rows) {
    return MakeFlaw("there are ", masks.rows, " rows of masks for ", logits.rows,
                    " rows of logits");
  }
  if (job.vocab_size < 0 || job.vocab_size > masks.columns * kWordBits) {
    return MakeFlaw("masks of ", masks.columns, " words do not cover a vocabulary of ",
                    job.vocab_size);
  }
  if (job.d2t == nullptr) {
    if (job.vocab_size > logits.columns) {
      return MakeFlaw("logits of ", logits.columns, " columns do not cover a vocabulary of ",
                      job.vocab_size);
    }
    if (Flaw flaw = FlawInPacking(masks.columns, logits.columns); !flaw.empty()) return flaw;
  }
  return FlawInPacking(masks.columns, job.vocab_size);
}

// Looks at the values of mask_of_row, which must be on the host.
template <typename Job>
Flaw FlawInMaskOfRow(const Job& job) {
  for (int64_t row = 0; job.mask_of_row != nullptr && row < job.logits.rows; ++row) {
    const int32_t index = job.mask_of_row[row];
    if (index < kSkipRow || index >= job.masks.rows) {
      return MakeFlaw("row ", row, " of logits names mask ", index, ", and there are ",
                      job.masks.rows);
    }
  }
  return {};
}

// Looks at how many values mask_of_row and d2t have, if the job has them.
template <typename Job>
Flaw FlawInArrays(const Job& job, int64_t mask_of_row_size, int64_t d2t_size) {
  if (job.mask_of_row != nullptr && mask_of_row_size != job.logits.rows) {
    return MakeFlaw("mask_of_row has ", mask_of_row_size, " values for ", job.logits.rows, " rows");
  }
  if (job.d2t != nullptr && d2t_size != job.logits.columns) {
    return MakeFlaw("d2t has ", d2t_size, " values for ", job.logits.columns, " columns");
  }
  return {};
}

// The masks that some rows of logits use. A client sends only those.
struct UsedMasks {
  // For `count` rows from `first` on. `whole_map` is the job's mask_of_row, and may be null.
  UsedMasks(const int32_t* whole_map, int64_t first, int64_t count) {
    std::unordered_map<int32_t, int32_t> places = {{kSkipRow, kSkipRow}};
    for (int64_t row = first; row < first + count; ++row) {
      const int32_t index = whole_map == nullptr ? static_cast<int32_t>(row) : whole_map[row];
      const auto [place, added] = places.try_emplace(index, static_cast<int32_t>(indices.size()));
      if (added) indices.push_back(index);
      if (whole_map != nullptr) mask_of_row.push_back(place->second);
    }
  }

  std::vector<int32_t> indices;      // Among the job's masks.
  std::vector<int32_t> mask_of_row;  // Among `indices`. It is empty if the job has none.
};

}  // namespace draftd::mask
