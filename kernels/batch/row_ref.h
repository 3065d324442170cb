// A pointer to one row, with the arrays that it indexes.
#pragma once

#include <cstdint>

#include "kernels/batch/row.h"

namespace draftd {

// One row of a step, for code on the host that takes rows of several steps, in any order.
struct RowRef {
  const Row& row() const { return batch->rows[index]; }
  Outcome& outcome() const { return batch->outcomes[index]; }

  const BatchView* batch;
  int32_t index;
};

}  // namespace draftd
