// What both ways of masking do before and after the daemon's part.
#pragma once

#include "draftd/masker.h"
#include "kernels/mask/masker.h"

namespace draftd::client {

// A job, which has no masks if the daemon is to make them for `positions`.
struct MaskingJob : mask::Job {
  bool can_fall_back(const MaskOptions& options) const {
    return options.fall_back && positions == nullptr;
  }

  const v1::MaskPositions* positions = nullptr;
};

// They make the daemon's checks as far as they can, so a wrong call costs no round trip. The job
// borrows from the arguments.
absl::StatusOr<MaskingJob> MakeJob(const DLTensor& logits, const DLTensor& masks,
                                   const MaskOptions& options);
absl::StatusOr<MaskingJob> MakeJob(const DLTensor& logits, const v1::MaskPositions& positions,
                                   const MaskOptions& options);

// For up to `rows` rows, from `first` on. Sends only the masks that they use.
void ToWire(const MaskingJob& job, v1::MaskJob& wire, int64_t first = 0,
            int64_t rows = mask::kMaxDimension);

// What to return when the daemon has failed with `cause`.
absl::StatusOr<Masked> FallBack(mask::Masker& masker, MaskingJob job, const MaskOptions& options,
                                absl::Status cause);

}  // namespace draftd::client
