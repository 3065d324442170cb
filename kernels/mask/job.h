// What the mask kernels are given.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/mask/rules.h"
#include "kernels/matrix/view.h"

namespace draftd::mask {

// Borrows everything. The arrays are in the memory of whichever processor runs the kernel.
struct Job {
  MatrixView logits;  // float32, float16 or bfloat16.
  MatrixView masks;   // int32, with the words of a row side by side.
  // Tokens from here on are never allowed, whatever their bits say. 0 takes the mask's word for it.
  int64_t vocab_size = 0;

  // The rest is optional. For each row of logits: its row of masks, or kSkipRow to leave it as it
  // is. With none, the two have the same rows.
  const int32_t* mask_of_row = nullptr;
  // For the reduced vocabulary of a draft model: column j is token j + d2t[j].
  const int32_t* d2t = nullptr;
  // The address of each row, in place of the view's data and row stride.
  void* const* logit_rows = nullptr;
  const void* const* mask_rows = nullptr;
  // The caller zeroes it. It gets a 1 for each row that is skipped or keeps a column. Any other row
  // is all -inf, which a softmax turns into NaN.
  uint8_t* has_allowed = nullptr;

  // Sets mask_of_row and d2t, each of which is empty or has the size that the logits call for.
  absl::Status SetArrays(std::span<const int32_t> row_map, std::span<const int32_t> offsets);

  // The same job for up to `count` rows of logits, from `first` on.
  Job Rows(int64_t first, int64_t count) const;
};

// Stands in as a job's has_allowed, on the host. The job must have passed CheckShapes.
class EmptyRows {
 public:
  explicit EmptyRows(Job& job) : has_allowed_(job.logits.rows) {
    job.has_allowed = has_allowed_.data();
  }

  // The rows that kept no column, once the job has run.
  std::vector<int32_t> List() const;

 private:
  std::vector<uint8_t> has_allowed_;
};

// Checks types, shapes, strides and alignment. It reads no array.
absl::Status CheckShapes(const Job& job);
// The same, and the values of mask_of_row, which must be on the host.
absl::Status Check(const Job& job);

// INVALID_ARGUMENT if masks of `words` look as if they had an integer for each token, and not a
// bit. `tokens` is 0 if it is not known.
absl::Status CheckIsBitmask(int64_t words, int64_t tokens);

}  // namespace draftd::mask
