#include "kernels/mask/job.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "kernels/mask/dispatch.h"

namespace draftd::mask {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckMatrix(const MatrixView& view, bool has_row_pointers, const char* name) {
  DRAFTD_RETURN_IF_ERROR(ExtentOf(view, name).status());
  if (view.columns == 0 || view.columns > kMaxDimension || view.rows > kMaxDimension) {
    return Invalid(name, " have ", view.rows, " rows of ", view.columns,
                   " columns: there must be a column, and at most ", kMaxDimension, " of each");
  }
  if (has_row_pointers || view.rows == 0) return absl::OkStatus();
  if (view.data == nullptr) return Invalid(name, " have no data");
  if (reinterpret_cast<uintptr_t>(view.data) % SizeOf(view.dtype) != 0) {
    return Invalid(name, " are not aligned to their ", SizeOf(view.dtype), "-byte elements");
  }
  return absl::OkStatus();
}

// Elements that share an address would each get the other's mask.
bool Overlaps(const MatrixView& view) {
  const int64_t down = std::abs(view.row_stride);
  const int64_t across = std::abs(view.column_stride);
  if (view.columns > 1 && across == 0) return true;
  if (view.rows <= 1 || down > (view.columns - 1) * across) return false;
  return down == 0 || across <= (view.rows - 1) * down;
}

}  // namespace

absl::Status Job::SetArrays(std::span<const int32_t> row_map, std::span<const int32_t> offsets) {
  if (!row_map.empty() && std::ssize(row_map) != logits.rows) {
    return Invalid("mask_of_row has ", row_map.size(), " values for ", logits.rows, " rows");
  }
  if (!offsets.empty() && std::ssize(offsets) != logits.columns) {
    return Invalid("d2t has ", offsets.size(), " values for ", logits.columns, " columns");
  }
  mask_of_row = row_map.empty() ? nullptr : row_map.data();
  d2t = offsets.empty() ? nullptr : offsets.data();
  return absl::OkStatus();
}

Job Job::Rows(int64_t first, int64_t count) const {
  const auto skip = [&](auto*& array) { array = array == nullptr ? nullptr : array + first; };
  Job part = *this;
  part.logits = logits.Rows(first, count);
  skip(part.logit_rows);
  skip(part.mask_of_row);
  skip(part.has_allowed);
  if (mask_of_row == nullptr) {
    part.masks = masks.Rows(first, count);
    skip(part.mask_rows);
  }
  return part;
}

std::vector<int32_t> EmptyRows::List() const {
  std::vector<int32_t> rows;
  for (int32_t row = 0; row < std::ssize(has_allowed_); ++row) {
    if (has_allowed_[row] == 0) rows.push_back(row);
  }
  return rows;
}

absl::Status CheckShapes(const Job& job) {
  const MatrixView& logits = job.logits;
  const MatrixView& masks = job.masks;
  DRAFTD_RETURN_IF_ERROR(DispatchType(logits.dtype, [](auto) { return absl::OkStatus(); }));
  if (masks.dtype != Dtype::kInt32) {
    return Invalid("masks must be int32, not ", NameOf(masks.dtype));
  }
  DRAFTD_RETURN_IF_ERROR(CheckMatrix(logits, job.logit_rows != nullptr, "logits"));
  DRAFTD_RETURN_IF_ERROR(CheckMatrix(masks, job.mask_rows != nullptr, "masks"));
  if (Overlaps(job.logit_rows == nullptr ? logits : logits.Rows(0, 1))) {
    return Invalid("logits of ", logits.rows, " x ", logits.columns, " overlap with strides ",
                   logits.row_stride, " and ", logits.column_stride);
  }
  if (masks.column_stride != 1 && masks.columns > 1) {
    return Invalid("the words of a mask must be side by side, not ", masks.column_stride, " apart");
  }
  if (job.mask_of_row == nullptr && masks.rows != logits.rows) {
    return Invalid("there are ", masks.rows, " rows of masks for ", logits.rows, " rows of logits");
  }
  if (job.vocab_size < 0 || job.vocab_size > masks.columns * kWordBits) {
    return Invalid("masks of ", masks.columns, " words do not cover a vocabulary of ",
                   job.vocab_size);
  }
  if (job.d2t == nullptr && job.vocab_size > logits.columns) {
    return Invalid("logits of ", logits.columns, " columns do not cover a vocabulary of ",
                   job.vocab_size);
  }
  if (job.d2t == nullptr) DRAFTD_RETURN_IF_ERROR(CheckIsBitmask(masks.columns, logits.columns));
  return CheckIsBitmask(masks.columns, job.vocab_size);
}

absl::Status CheckIsBitmask(int64_t words, int64_t tokens) {
  // A bitmask may be padded well past its tokens, but not to 16 times their number of bits.
  // For a handful of tokens, padding and a mistake look alike.
  const bool unpacked = words == tokens || words > std::max<int64_t>(64, tokens / 2);
  if (tokens < 8 || !unpacked) return absl::OkStatus();
  return Invalid("masks of ", words, " integers for ", tokens,
                 " tokens are not bitmasks: a mask has ",
                 "one bit for each token, so it should have ", CeilDiv<int64_t>(tokens, kWordBits));
}

absl::Status Check(const Job& job) {
  DRAFTD_RETURN_IF_ERROR(CheckShapes(job));
  for (int64_t row = 0; job.mask_of_row != nullptr && row < job.logits.rows; ++row) {
    const int32_t index = job.mask_of_row[row];
    if (index < kSkipRow || index >= job.masks.rows) {
      return Invalid("row ", row, " of logits names mask ", index, ", and there are ",
                     job.masks.rows);
    }
  }
  return absl::OkStatus();
}

}  // namespace draftd::mask
