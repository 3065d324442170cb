// Counts tokens by their request's policy and their depth in a draft, for the metrics.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "server/core/draft_options.h"

namespace draftd {

class TokenCounts {
 public:
  // The last of them takes all deeper tokens too.
  static constexpr int32_t kDepths = 16;
  using ByDepth = std::array<uint32_t, kDepths>;

  void Add(PolicyId policy, int32_t depth) {
    ++tokens_[static_cast<int>(policy)][std::min(depth, kDepths - 1)];
  }

  // One token at each depth below `length`, in constant time.
  void AddChain(PolicyId policy, int32_t length) {
    const int32_t shallow = std::min(length, kDepths - 1);
    ++chains_[static_cast<int>(policy)][shallow];
    tokens_[static_cast<int>(policy)][kDepths - 1] += length - shallow;
  }

  ByDepth Of(PolicyId policy) const {
    ByDepth counts = tokens_[static_cast<int>(policy)];
    uint32_t longer = 0;
    for (int32_t depth = kDepths - 1; depth >= 0; --depth) {
      counts[depth] += longer;
      longer += chains_[static_cast<int>(policy)][depth];
    }
    return counts;
  }

 private:
  std::array<ByDepth, 1 + kMaxPolicies> tokens_ = {};
  std::array<ByDepth, 1 + kMaxPolicies> chains_ = {};  // By length.
};

}  // namespace draftd
