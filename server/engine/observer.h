// What an engine tells whoever keeps its metrics.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "base/stopwatch.h"

namespace draftd {

struct StepInput;
struct StepOutput;

// Why a corpus gave up its oldest text.
enum class Eviction { kBound, kMemory };

// Called on the step path, from many threads, and under the engine's locks: each call must be
// quick, and must not call the engine. As it is, it takes no notice of anything.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnStep(const StepInput& /*step*/, const absl::Status& /*status*/,
                      const StepOutput& /*output*/) {}
  virtual void OnBatch(size_t /*rows*/, Nanoseconds /*time*/) {}
  virtual void OnEviction(Eviction /*cause*/, size_t /*tokens*/) {}
};

inline Observer no_observer;

}  // namespace draftd
