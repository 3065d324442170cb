// Tokens, and the limits that are compiled into the kernels.
#pragma once

#include <cstdint>

namespace draftd {

// A token id, from 0 to 2^31 - 1.
using Token = int32_t;

// Stands between stretches of text. No caller can send it, so no match or copy crosses it.
inline constexpr Token kSeparator = -1;

// The longest match that can be asked for by length.
inline constexpr int32_t kMaxMatchLength = 64;

// The most tokens in one draft, provisional ones included.
inline constexpr int32_t kMaxDraftTokens = 128;

// The longest text of one request. The scan packs a position into 24 bits, and the automaton an
// offset into 27.
inline constexpr int32_t kMaxTextTokens = 1 << 23;

}  // namespace draftd
