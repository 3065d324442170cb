#include "kernels/mask/job.h"

#include "base/status_macros.h"

namespace draftd::mask {
namespace {

Flaw FlawInAddress(const MatrixView& view, bool has_row_pointers, const char* name) {
  if (has_row_pointers || view.rows == 0) return {};
  if (view.data == nullptr) return MakeFlaw(name, " have no data");
  if (reinterpret_cast<uintptr_t>(view.data) % SizeOf(view.dtype) == 0) return {};
  return MakeFlaw(name, " are not aligned to their ", SizeOf(view.dtype), "-byte elements");
}

}  // namespace

absl::Status Job::SetArrays(std::span<const int32_t> row_map, std::span<const int32_t> offsets) {
  Job changed = *this;
  changed.mask_of_row = row_map.empty() ? nullptr : row_map.data();
  changed.d2t = offsets.empty() ? nullptr : offsets.data();
  DRAFTD_RETURN_IF_ERROR(StatusOf(FlawInArrays(changed, std::ssize(row_map), std::ssize(offsets))));
  *this = changed;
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
  DRAFTD_RETURN_IF_ERROR(StatusOf(FlawInShapes(job)));
  DRAFTD_RETURN_IF_ERROR(StatusOf(FlawInAddress(job.logits, job.logit_rows != nullptr, "logits")));
  return StatusOf(FlawInAddress(job.masks, job.mask_rows != nullptr, "masks"));
}

absl::Status CheckIsBitmask(int64_t words, int64_t tokens) {
  return StatusOf(FlawInPacking(words, tokens));
}

absl::Status Check(const Job& job) {
  DRAFTD_RETURN_IF_ERROR(CheckShapes(job));
  return StatusOf(FlawInMaskOfRow(job));
}

}  // namespace draftd::mask
