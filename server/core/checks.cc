#include "server/core/checks.h"

#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "server/core/limits.h"

namespace draftd {

std::string Quoted(absl::string_view text) {
  return absl::StrCat("\"", Escaped(text.substr(0, kMaxNameBytes)), "\"");
}

absl::Status LimitReached(int64_t limit, const char* things) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon has reached its limit of ", limit, " ", things));
}

absl::Status OutsideVocabulary(const char* what, size_t place, int64_t vocab_size) {
  return absl::InvalidArgumentError(
      absl::StrCat(what, "[", place, "] is outside the vocabulary, 0 to ", vocab_size - 1));
}

absl::Status OutOfBounds(const char* name, int64_t value, int64_t low, int64_t high) {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, ", and must be from ", low, " to ", high));
}

absl::Status TooLong(const char* what, size_t length, int32_t limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat(what, " would have ", length, " tokens, and the limit is ", limit));
}

absl::Status CheckSize(const char* what, size_t size, const char* units, size_t limit) {
  if (size <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(what, " has ", size, " ", units, ", and the limit is ", limit));
}

absl::Status CheckVocabSize(int64_t vocab_size) {
  return CheckRange("vocab_size", vocab_size, 1, kMaxVocabSize);
}

}  // namespace draftd
