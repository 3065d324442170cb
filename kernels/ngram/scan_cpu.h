// The n-gram scan on the CPU.
#pragma once

#include "kernels/batch/row.h"

namespace draftd::ngram {

// Stores the new tokens of each scan row, and drafts for those that ask.
void ScanOnCpu(const BatchView& batch);

}  // namespace draftd::ngram
