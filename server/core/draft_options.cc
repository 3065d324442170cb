#include "server/core/draft_options.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/core/checks.h"

namespace draftd {

absl::Status CheckDraftOptions(const DraftOptions& options) {
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_draft", options.max_draft, 0, kMaxDraftTokens));
  DRAFTD_RETURN_IF_ERROR(CheckRange("min_ngram", options.min_ngram, 1, kMaxMatchLength));
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_ngram", options.max_ngram, 0, kMaxMatchLength));
  if (options.max_ngram != 0 && options.min_ngram > options.max_ngram) {
    return absl::InvalidArgumentError(
        absl::StrCat("min_ngram ", options.min_ngram, " is above max_ngram ", options.max_ngram));
  }
  return CheckDraftCost(options.draft_cost);
}

absl::Status CheckDraftCost(float draft_cost) {
  if (draft_cost >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("draft_cost is ", draft_cost, ", and must be 0 or more"));
}

}  // namespace draftd
