// How likely a token must be to pay for its place in a draft.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/batch/blend_layout.h"

namespace draftd {

// Verifying a token costs `draft_cost` of a step. If it is accepted it saves the time that a token
// takes now, which is 1 / speed-up steps. So it pays if its probability is above draft_cost times
// the request's recent speed-up.
class BreakEven {
 public:
  // Notes that the history has `length` tokens now. Drafting again at one length changes nothing.
  void Advance(int32_t length) {
    if (length > length_ && drafted_ >= 0) {
      tokens_ = kDecay * tokens_ + static_cast<float>(std::min(length - length_, drafted_ + 1));
      time_ = kDecay * time_ + 1 + cost_ * static_cast<float>(drafted_);
    }
    length_ = length;
    drafted_ = -1;
  }

  // Returns the least probability to draft at, as a fraction of kCertain.
  uint32_t BeginDraft(float draft_cost) {
    cost_ = draft_cost;
    if (draft_cost == 0) return 0;
    const float speed_up =
        std::max(1.0F, (tokens_ + kPriorSteps * kPriorSpeedUp) / (time_ + kPriorSteps));
    return static_cast<uint32_t>(
        std::ceil(std::min(1.0F, draft_cost * speed_up) * blend::kCertain));
  }

  void EndDraft(int32_t drafted) { drafted_ = drafted; }

 private:
  static constexpr float kDecay = 0.98F;
  static constexpr float kPriorSteps = 16;
  static constexpr float kPriorSpeedUp = 1.5F;

  float tokens_ = 0;
  float time_ = 0;
  // Of the last draft.
  int32_t length_ = 0;
  int32_t drafted_ = -1;
  float cost_ = 0;
};

}  // namespace draftd
