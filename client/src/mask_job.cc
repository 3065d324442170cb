#include "client/src/mask_job.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status_macros.h"

namespace draftd::client {

namespace {

void AddRows(const v1::MaskPositions& all, int64_t first, int64_t rows, v1::MaskPositions& part) {
  const auto add = [](const auto& from, int64_t begin, int64_t count, auto* to) {
    to->Add(from.begin() + begin, from.begin() + begin + count);
  };
  part.set_client_id(all.client_id());
  part.set_sequence(all.sequence());
  add(all.ids(), first, rows, part.mutable_ids());
  add(all.lengths(), first, rows, part.mutable_lengths());
  add(all.path_counts(), first, rows, part.mutable_path_counts());
  const auto counts = all.path_counts().begin();
  add(all.path_tokens(), std::reduce(counts, counts + first),
      std::reduce(counts + first, counts + first + rows), part.mutable_path_tokens());
}

}  // namespace

absl::StatusOr<MaskingJob> MakeJob(const DLTensor& logits, const DLTensor& masks,
                                   const MaskOptions& options) {
  MaskingJob job = {{.vocab_size = options.vocab_size}};
  DRAFTD_ASSIGN_OR_RETURN(job.logits, FromDlpack(logits));
  DRAFTD_ASSIGN_OR_RETURN(job.masks, FromDlpack(masks));
  if (!job.masks.on_host()) return absl::InvalidArgumentError("the masks must be on the host");
  DRAFTD_RETURN_IF_ERROR(job.SetArrays(options.mask_of_row, options.d2t));
  DRAFTD_RETURN_IF_ERROR(mask::Check(job));
  return job;
}

absl::StatusOr<MaskingJob> MakeJob(const DLTensor& logits, const v1::MaskPositions& positions,
                                   const MaskOptions& options) {
  MaskingJob job = {{.vocab_size = options.vocab_size}, &positions};
  DRAFTD_ASSIGN_OR_RETURN(job.logits, FromDlpack(logits));
  DRAFTD_RETURN_IF_ERROR(job.SetArrays({}, options.d2t));
  DRAFTD_RETURN_IF_ERROR(StatusOf(mask::FlawInLogits(job)));
  const int64_t rows = job.logits.rows;
  const auto& counts = positions.path_counts();
  if (!options.mask_of_row.empty() || positions.ids_size() != rows ||
      positions.lengths_size() != rows || counts.size() != rows ||
      std::ranges::any_of(counts, [](int32_t count) { return count < 0; }) ||
      std::reduce(counts.begin(), counts.end(), int64_t{0}) != positions.path_tokens_size()) {
    return absl::InvalidArgumentError("the positions are not one for each row of logits");
  }
  return job;
}

void ToWire(const MaskingJob& job, v1::MaskJob& wire, int64_t first, int64_t rows) {
  rows = std::min(rows, job.logits.rows - first);
  wire.Clear();
  wire.set_dtype(static_cast<v1::Dtype>(job.logits.dtype));
  wire.set_rows(static_cast<int32_t>(rows));
  wire.set_columns(static_cast<int32_t>(job.logits.columns));
  wire.set_vocab_size(static_cast<int32_t>(job.vocab_size));
  wire.set_mask_words(static_cast<int32_t>(job.masks.columns));
  if (job.d2t != nullptr) wire.mutable_d2t()->Assign(job.d2t, job.d2t + job.logits.columns);
  if (job.positions != nullptr) {
    return AddRows(*job.positions, first, rows, *wire.mutable_positions());
  }
  const mask::UsedMasks used(job.mask_of_row, first, rows);
  wire.mutable_mask_of_row()->Assign(used.mask_of_row.begin(), used.mask_of_row.end());
  for (const int32_t index : used.indices) {
    const auto* words = reinterpret_cast<const uint32_t*>(job.masks.Row(index));
    wire.mutable_masks()->Add(words, words + job.masks.columns);
  }
}

absl::StatusOr<Masked> FallBack(mask::Masker& masker, MaskingJob job, const MaskOptions& options,
                                absl::Status cause) {
  if (job.positions != nullptr) return cause;
  if (!options.fall_back) {
    // The job is sound, and that code promises logits that are as they were.
    return absl::IsInvalidArgument(cause) ? absl::InternalError(cause.message()) : cause;
  }
  const mask::EmptyRows empty_rows(job);
  DRAFTD_RETURN_IF_ERROR(masker.Apply(job));
  return Masked{empty_rows.List(), std::move(cause)};
}

}  // namespace draftd::client
