// The interface through which the daemon's work reaches its metrics and its log.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "base/stopwatch.h"
#include "server/core/corpus_key.h"

namespace draftd {

struct StepInput;
struct StepOutput;

// The ways in which a corpus loses text, apart from being dropped by a caller.
enum class Loss {
  kBound,    // Text made way for newer text, at Limits::corpus_bytes.
  kMemory,   // Its oldest published text left, because the memory budget was full.
  kRefused,  // Published text was never stored, for lack of room.
  kIdle,     // All of it went, after Limits::corpus_idle.
};
inline constexpr Loss kLosses[] = {Loss::kBound, Loss::kMemory, Loss::kRefused, Loss::kIdle};

// It is called on the step path, from many threads, and under locks. So each call must be quick,
// and must not call back. This base class takes no notice of anything.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnStep(const StepInput& /*step*/, const absl::Status& /*status*/,
                      const StepOutput& /*output*/) {}
  virtual void OnBatch(size_t /*rows*/, Nanoseconds /*time*/) {}
  virtual void OnLoss(const CorpusKey& /*corpus*/, Loss /*cause*/, size_t /*tokens*/) {}
  // The corpus keeps its text, and tries again later.
  virtual void OnIndexFailure(const CorpusKey& /*corpus*/, const absl::Status& /*cause*/) {}
};

inline Observer no_observer;

}  // namespace draftd
