// The bit that a token has in a mask.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/batch/token.h"

namespace draftd::grammar {

inline bool Allows(std::span<const uint32_t> mask, Token token) {
  return (mask[token / 32] >> token % 32 & 1) != 0;
}
inline void Allow(std::span<uint32_t> mask, Token token) { mask[token / 32] |= 1U << token % 32; }
inline void Ban(std::span<uint32_t> mask, Token token) { mask[token / 32] &= ~(1U << token % 32); }

}  // namespace draftd::grammar
