// Says in which steps an engine's forecasts are worth taking from its logits.
#pragma once

#include <atomic>
#include <cstdint>

namespace draftd::client {

// The engine's thread calls Wants, and the relay's calls Note.
class ForecastGate {
 public:
  // For a step that verifies `drafted` tokens for those requests.
  bool Wants(int64_t requests, int64_t drafted) {
    // They cost time for each request, and gain more the wider its draft is.
    if (requests > kSmallBatch && drafted < kLeastDraft * requests) return false;
    return agrees() || ++steps_refused_ % kStepsBetweenTrials == 0;
  }

  // Whether a forecast named the token that came. If the engine forces its tokens, few do.
  void Note(bool named) {
    share_named_ = share_named_ + ((named ? 1.0F : 0.0F) - share_named_) * kNewest;
  }
  bool agrees() const { return share_named_ >= kLeastNamed; }

 private:
  static constexpr int64_t kSmallBatch = 32;
  static constexpr int64_t kLeastDraft = 3;
  static constexpr uint32_t kStepsBetweenTrials = 32;
  static constexpr float kNewest = 1.0F / 16;
  static constexpr float kLeastNamed = 0.25F;

  std::atomic<float> share_named_ = 1;
  uint32_t steps_refused_ = 0;
};

}  // namespace draftd::client
