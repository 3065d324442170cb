// How a request wants its drafts made.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/core/checks.h"

namespace draftd {

// A policy's number in the protocol. server/policy/policies.cc says which numbers there are.
enum class PolicyId : int32_t { kUnknown, kNgram, kAutomaton, kBlend };
inline constexpr size_t kMaxPolicies = 7;

// When a request adds its output to its corpus.
enum class Publish { kNever, kRunning, kClose, kUnknown };

// The most stop and banned tokens of one request, together.
inline constexpr int32_t kMaxForbiddenTokens = 1024;

// proto/draftd/v1/draftd.proto gives the meaning of each field.
struct DraftOptions {
  PolicyId policy = PolicyId::kBlend;
  int32_t max_draft = 8;
  int32_t min_ngram = 1;
  int32_t max_ngram = 0;  // 0: the longest that the policy can find.
  bool split_prompt = false;
  bool tree = false;
  float draft_cost = 0;
};

inline absl::Status CheckDraftCost(float draft_cost) {
  if (draft_cost >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("draft_cost is ", draft_cost, ", and must be 0 or more"));
}

// Checks the numbers. INVALID_ARGUMENT names the fields at fault, and their values.
inline absl::Status CheckDraftOptions(const DraftOptions& options) {
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_draft", options.max_draft, 0, kMaxDraftTokens));
  DRAFTD_RETURN_IF_ERROR(CheckRange("min_ngram", options.min_ngram, 1, kMaxMatchLength));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_ngram", options.max_ngram, 0, kMaxMatchLength));
  if (options.max_ngram != 0 && options.min_ngram > options.max_ngram) {
    return absl::InvalidArgumentError(
        absl::StrCat("min_ngram ", options.min_ngram, " is above max_ngram ", options.max_ngram));
  }
  return CheckDraftCost(options.draft_cost);
}

}  // namespace draftd
