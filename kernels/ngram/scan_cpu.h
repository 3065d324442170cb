// The n-gram scan on the CPU.
#pragma once

#include "kernels/batch/row.h"

namespace draftd::ngram {

// Stores a scan row's new tokens, and drafts if it asks. Does nothing for any other row.
void ScanOnCpu(const BatchView& batch, int32_t index);

}  // namespace draftd::ngram
