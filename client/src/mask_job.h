// What both ways of masking do before and after the daemon's part.
#pragma once

#include "draftd/masker.h"
#include "kernels/mask/masker.h"

namespace draftd::client {

// Makes the same checks as the daemon, so a wrong call costs no round trip. The job borrows from
// the arguments.
absl::StatusOr<mask::Job> MakeJob(const DLTensor& logits, const DLTensor& masks,
                                  const MaskOptions& options);

// Sends only the masks that some row uses.
void ToWire(const mask::Job& job, v1::MaskJob& wire);

// What to return when the daemon has failed with `cause`.
absl::StatusOr<Masked> FallBack(mask::Masker& masker, mask::Job job, const MaskOptions& options,
                                absl::Status cause);

}  // namespace draftd::client
