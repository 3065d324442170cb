// Checks of a caller's numbers, and the words for refusing them. Those that each row of each step
// makes are inline, and only their errors are not.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/batch/token.h"

namespace draftd {

// The size of the vocabulary that takes every token id.
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 31;

// Callers write 0 for that.
constexpr int64_t VocabSizeOrAny(uint32_t size) { return size == 0 ? kMaxVocabSize : size; }

// A caller's text as a message may hold it: cut short, escaped and in quotes.
std::string Quoted(absl::string_view text);

// RESOURCE_EXHAUSTED, for a limit on the whole daemon.
absl::Status LimitReached(int64_t limit, const char* things);

[[gnu::cold]] absl::Status OutsideVocabulary(const char* what, size_t place, int64_t vocab_size);
[[gnu::cold]] absl::Status OutOfBounds(const char* name, int64_t value, int64_t low, int64_t high);
[[gnu::cold]] absl::Status TooLong(const char* what, size_t length, int32_t limit);

absl::Status CheckVocabSize(int64_t vocab_size);
// RESOURCE_EXHAUSTED for more `units` than the limit.
absl::Status CheckSize(const char* what, size_t size, const char* units, size_t limit);

// INVALID_ARGUMENT if a token is outside [0, vocab_size). The message gives the place, and never
// the token, since errors end up in logs.
inline absl::Status CheckTokens(std::span<const Token> tokens, int64_t vocab_size,
                                const char* what) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (static_cast<uint32_t>(tokens[i]) >= vocab_size) {
      return OutsideVocabulary(what, i, vocab_size);
    }
  }
  return absl::OkStatus();
}

// INVALID_ARGUMENT unless low <= value <= high.
inline absl::Status CheckRange(const char* name, int64_t value, int64_t low, int64_t high) {
  return low <= value && value <= high ? absl::OkStatus() : OutOfBounds(name, value, low, high);
}

// RESOURCE_EXHAUSTED for more tokens than the limit.
inline absl::Status CheckLength(const char* what, size_t length, int32_t limit) {
  return length <= static_cast<size_t>(limit) ? absl::OkStatus() : TooLong(what, length, limit);
}

}  // namespace draftd
