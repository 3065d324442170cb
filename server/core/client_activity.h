// What one client's steps add up to, for an operator's live view.
#pragma once

#include <array>
#include <cstdint>

#include "server/core/step.h"

namespace draftd {

// InspectReply.Activity in the protocol gives the meaning of each field.
struct ClientActivity {
  void Add(const StepInput& step, const StepOutput& output);

  uint64_t steps = 0;
  uint64_t appends = 0;
  uint64_t appended_tokens = 0;
  uint64_t drafted_tokens = 0;
  uint64_t row_errors = 0;
  std::array<uint64_t, 80> step_times = {};
};

}  // namespace draftd
