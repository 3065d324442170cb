#include "client/relay/head_chains.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace draftd::client {

HeadChains::HeadChains(const HeadBoard& board)
    : board_(board), parents_(board.passes), probabilities_(board.passes) {
  std::iota(parents_.begin(), parents_.end(), -1);
}

void HeadChains::Take(std::span<const uint64_t> ids,
                      std::span<const std::span<const int32_t>> added, size_t passes) {
  constexpr float kNewest = 1.0F / 64;
  // Most requests keep their rows, and those are enough of a sample.
  for (size_t row = 0; passes_ > 0 && row < std::min(ids.size(), ids_.size()); ++row) {
    if (ids[row] != ids_[row] || added[row].empty()) continue;
    const bool right = added[row].front() == Chain(row).front();
    share_right_ = std::lerp(share_right_, right ? 1.0F : 0.0F, kNewest);
  }
  float path = 1;
  for (float& probability : probabilities_) probability = path *= std::max(share_right_, 0.01F);

  passes_ = passes;
  ids_.clear();
  chains_.clear();
  for (size_t row = 0; passes > 0 && row < ids.size(); ++row) {
    // A request that is still in its prefill has no draft to judge.
    ids_.push_back(added[row].empty() ? UINT64_MAX : ids[row]);
    for (size_t pass = 0; pass < passes; ++pass) {
      chains_.push_back(board_.top_tokens[(row * board_.passes + pass) * kForecastWidth]);
    }
  }
}

core::ForwardPass HeadChains::Pass(size_t row) const {
  const size_t first = row * board_.passes * kForecastWidth;
  return {Chain(row).first(passes_ - 1),
          std::span(parents_).first(passes_ - 1),
          {board_.top_tokens + first, passes_ * kForecastWidth},
          {board_.top_logits + first, passes_ * kForecastWidth}};
}

}  // namespace draftd::client
