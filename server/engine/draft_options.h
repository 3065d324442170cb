// How a request wants its drafts made.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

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

}  // namespace draftd
