// What an engine's head has drafted in one step, as the relay reads it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/core/forward_pass.h"

namespace draftd::client {

// The tokens in each forecast on a board.
inline constexpr size_t kForecastWidth = 8;

// For each request of a step it has room for `passes` forecasts. The first token of each is the one
// that the head has drafted there.
struct HeadBoard {
  size_t passes = 0;
  const int32_t* top_tokens = nullptr;
  const float* top_logits = nullptr;
};

class HeadChains {
 public:
  explicit HeadChains(const HeadBoard& board);

  // For a step in which the head made that many passes. Each request has its `added` tokens.
  void Take(std::span<const uint64_t> ids, std::span<const std::span<const int32_t>> added,
            size_t passes);

  // Empty if the head made no pass.
  std::span<const int32_t> Chain(size_t row) const {
    return std::span(chains_).subspan(row * passes_, passes_);
  }
  // The chain must not be empty. It borrows from the board.
  core::ForwardPass Pass(size_t row) const;
  // For a chain that the daemon has not scored, by how often the head has lately been right.
  std::span<const float> probabilities() const { return probabilities_; }

 private:
  const HeadBoard board_;
  std::vector<int32_t> parents_;
  size_t passes_ = 0;
  std::vector<uint64_t> ids_;
  std::vector<int32_t> chains_;
  float share_right_ = 0.7F;
  std::vector<float> probabilities_;
};

}  // namespace draftd::client
