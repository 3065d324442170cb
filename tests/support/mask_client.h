// A MaskCase, as the client library's arguments.
#pragma once

#include "draftd/masker.h"
#include "tests/support/mask_case.h"

namespace draftd::test {

inline client::MaskOptions OptionsOf(const MaskCase& test, std::chrono::microseconds timeout,
                                     bool fall_back) {
  return {test.vocab_size, test.mask_of_row, test.d2t, timeout, fall_back};
}

inline absl::StatusOr<client::Masked> Mask(client::Masker& masker, MaskCase& test,
                                           std::chrono::microseconds timeout, bool fall_back) {
  const mask::Job job = test.job();
  return masker.Mask(*BorrowedTensor(job.logits), *BorrowedTensor(job.masks),
                     OptionsOf(test, timeout, fall_back));
}

}  // namespace draftd::test
