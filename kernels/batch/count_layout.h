// How a corpus's counts lie in memory. They say which tokens follow a context, and how often.
#pragma once

#include <cstdint>

#include "kernels/batch/token.h"
#include "kernels/common/portable.h"

namespace draftd::blend {

// Contexts of this many lengths are counted.
inline constexpr int kCountOrders = 6;

// 1, 2, 3, 4, 6 and 8 tokens.
DRAFTD_HD constexpr int ContextLength(int order) { return order < 4 ? order + 1 : 2 * order - 2; }

// A token, and the probability that it follows some context. Zeroed, it is none.
struct Follower {
  // Tokens from this one up are neither counted nor forecast.
  static constexpr Token kTokenLimit = 1 << 20;
  static constexpr int kShareBits = 12;

  DRAFTD_HD Token token() const { return static_cast<Token>(bits >> kShareBits); }
  DRAFTD_HD uint32_t share() const { return bits & ((1U << kShareBits) - 1); }

  uint32_t bits;
};

// Zero if the token is not among them.
template <int kCount>
DRAFTD_HD uint32_t ShareOf(const Follower (&followers)[kCount], Token token) {
  uint32_t share = 0;
  DRAFTD_UNROLL_ALL
  for (const Follower& follower : followers) {
    share |= follower.bits & (follower.token() == token ? UINT32_MAX : 0);
  }
  return Follower{share}.share();
}

inline constexpr int kFollowers = 7;

// What follows one context. Zeroed, it knows nothing. One DRAM sector.
struct alignas(16) CountRecord {
  Follower followers[kFollowers];  // The commonest first.
  uint16_t check;                  // Bits of the context's hash.
  uint8_t evidence;                // The logarithm of the total count.
  // The 256ths of the probability that this context keeps. Shorter contexts share out the rest.
  uint8_t confidence;
};

// The records whose contexts hash to one place. One cache line.
struct CountSet {
  CountRecord records[2];
};

// One hash table for the contexts of all lengths. It never changes once it is built.
struct CountsView {
  const CountSet* sets = nullptr;
  uint32_t set_count = 0;  // Zero if there are no counts.
};

}  // namespace draftd::blend
