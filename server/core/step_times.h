// Where a step's time went.
#pragma once

#include "base/stopwatch.h"

namespace draftd {

struct BatchTimes {
  Nanoseconds queue{0};    // Until its batch began.
  Nanoseconds backend{0};  // The back end's call, for the whole batch.
};

struct StepTimes {
  Nanoseconds total{0};
  BatchTimes batches;
  Nanoseconds kernels{0};  // Of the back end's time, if the step asked to be timed.
};

}  // namespace draftd
