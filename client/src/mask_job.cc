#include "client/src/mask_job.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status_macros.h"

namespace draftd::client {

absl::StatusOr<mask::Job> MakeJob(const DLTensor& logits, const DLTensor& masks,
                                  const MaskOptions& options) {
  mask::Job job = {.vocab_size = options.vocab_size};
  DRAFTD_ASSIGN_OR_RETURN(job.logits, FromDlpack(logits));
  DRAFTD_ASSIGN_OR_RETURN(job.masks, FromDlpack(masks));
  if (!job.masks.on_host()) return absl::InvalidArgumentError("the masks must be on the host");
  DRAFTD_RETURN_IF_ERROR(job.SetArrays(options.mask_of_row, options.d2t));
  DRAFTD_RETURN_IF_ERROR(mask::Check(job));
  return job;
}

void ToWire(const mask::Job& job, v1::MaskJob& wire) {
  wire.Clear();
  wire.set_dtype(static_cast<v1::Dtype>(job.logits.dtype));
  wire.set_rows(static_cast<int32_t>(job.logits.rows));
  wire.set_columns(static_cast<int32_t>(job.logits.columns));
  wire.set_vocab_size(static_cast<int32_t>(job.vocab_size));
  wire.set_mask_words(static_cast<int32_t>(job.masks.columns));
  if (job.d2t != nullptr) wire.mutable_d2t()->Assign(job.d2t, job.d2t + job.logits.columns);
  absl::flat_hash_map<int32_t, int32_t> places = {{mask::kSkipRow, mask::kSkipRow}};
  for (int32_t row = 0; row < job.logits.rows; ++row) {
    const int32_t index = job.mask_of_row == nullptr ? row : job.mask_of_row[row];
    const auto [place, added] = places.emplace(index, places.size() - 1);
    if (job.mask_of_row != nullptr) wire.add_mask_of_row(place->second);
    if (!added) continue;
    const auto* words = reinterpret_cast<const uint32_t*>(job.masks.Row(index));
    wire.mutable_masks()->Add(words, words + job.masks.columns);
  }
}

absl::StatusOr<Masked> FallBack(mask::Masker& masker, mask::Job job, const MaskOptions& options,
                                absl::Status cause) {
  if (!options.fall_back) {
    // The job is sound, and that code promises logits that are as they were.
    return absl::IsInvalidArgument(cause) ? absl::InternalError(cause.message()) : cause;
  }
  const mask::EmptyRows empty_rows(job);
  DRAFTD_RETURN_IF_ERROR(masker.Apply(job));
  return Masked{empty_rows.List(), std::move(cause)};
}

}  // namespace draftd::client
