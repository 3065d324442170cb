// What blend needs from a back end outside the batches: a way to index a whole text at once.
#pragma once

#include "absl/status/status.h"
#include "kernels/batch/blend_layout.h"

namespace draftd::blend {

class IndexBuilder {
 public:
  virtual ~IndexBuilder() = default;

  // Fills the index of a source that has not wrapped round, and waits for that. Thread-safe; it
  // runs beside the batches. The source's memory must have come from Memory::Upload.
  virtual absl::Status BuildIndex(const SourceView& source) = 0;
};

}  // namespace draftd::blend
