// How a request wants its drafts made.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/common/token.h"

namespace draftd {

enum class Policy { kUnknown, kNgram, kAutomaton, kBlend };
inline constexpr Policy kPolicies[] = {Policy::kNgram, Policy::kAutomaton, Policy::kBlend};

constexpr const char* NameOf(Policy policy) {
  constexpr const char* kNames[] = {"unknown", "ngram", "automaton", "blend"};
  return kNames[static_cast<int>(policy)];
}

// When a request adds its output to its corpus.
enum class Publish { kNever, kRunning, kClose, kUnknown };

// The most stop and banned tokens of one request, together.
inline constexpr int32_t kMaxForbiddenTokens = 1024;

// The size of the vocabulary that takes every token id.
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 31;

// Callers write 0 for that.
constexpr int64_t VocabSizeOrAny(uint32_t size) { return size == 0 ? kMaxVocabSize : size; }

// proto/draftd/v1/draftd.proto gives the meaning of each field.
struct DraftOptions {
  Policy policy = Policy::kBlend;
  int32_t max_draft = 8;
  int32_t min_ngram = 1;
  int32_t max_ngram = 0;  // 0: the longest that the policy can find.
  bool split_prompt = false;
  bool tree = false;
  float draft_cost = 0;
};

// INVALID_ARGUMENT, naming the fields at fault and their values.
absl::Status CheckDraftOptions(const DraftOptions& options);

absl::Status CheckDraftCost(float draft_cost);
absl::Status CheckVocabSize(int64_t vocab_size);

// The errors of the two checks below, which are inline because each row of each step makes them.
absl::Status OutsideVocabulary(const char* what, size_t place, int64_t vocab_size);
absl::Status OutOfBounds(const char* name, int64_t value, int64_t low, int64_t high);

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

}  // namespace draftd
