#include "server/core/step.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {
namespace {

constexpr int32_t kAny = std::numeric_limits<int32_t>::max();

absl::Status CheckColumn(const char* name, size_t size, size_t rows) {
  if (size == rows) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("columns of unequal length: ", name, " has ", size,
                                                 " values for ", rows, " ids"));
}

absl::Status CheckOptionalColumn(const char* name, size_t size, size_t rows) {
  return size == 0 ? absl::OkStatus() : CheckColumn(name, size, rows);
}

// With one count wrong, no row's tokens can be told from its neighbour's.
absl::Status CheckCounts(const char* name, std::span<const int32_t> counts, size_t tokens) {
  size_t sum = 0;
  for (const int32_t count : counts) {
    if (count < 0) return absl::InvalidArgumentError(absl::StrCat(name, " holds ", count));
    sum += static_cast<size_t>(count);
  }
  if (sum == tokens) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " sums to ", sum, ", but ", tokens, " tokens were sent"));
}

absl::Status CheckAppends(const StepInput::Appends& appends) {
  const size_t rows = appends.ids.size();
  DRAFTD_RETURN_IF_ERROR(CheckColumn("appends.offsets", appends.offsets.size(), rows));
  DRAFTD_RETURN_IF_ERROR(CheckColumn("appends.counts", appends.counts.size(), rows));
  return CheckCounts("appends.counts", appends.counts, appends.tokens.size());
}

absl::Status CheckMasks(const StepInput::Drafts& drafts) {
  const size_t rows = drafts.mask_counts.size();
  DRAFTD_RETURN_IF_ERROR(CheckOptionalColumn("drafts.mask_counts", rows, drafts.ids.size()));
  DRAFTD_RETURN_IF_ERROR(CheckColumn("drafts.mask_words", drafts.mask_words.size(), rows));
  const int64_t sent = std::ssize(drafts.masks);
  int64_t sum = 0;
  for (size_t row = 0; row < rows && sum <= sent; ++row) {
    DRAFTD_RETURN_IF_ERROR(CheckRange("drafts.mask_counts", drafts.mask_counts[row], 0, kAny));
    DRAFTD_RETURN_IF_ERROR(CheckRange("drafts.mask_words", drafts.mask_words[row], 0, kAny));
    sum += int64_t{drafts.mask_counts[row]} * drafts.mask_words[row];
  }
  if (sum == sent) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "drafts.mask_counts times drafts.mask_words does not sum to the ", sent, " words sent"));
}

absl::Status CheckDrafts(const StepInput::Drafts& drafts) {
  const size_t rows = drafts.ids.size();
  DRAFTD_RETURN_IF_ERROR(CheckOptionalColumn("drafts.max_draft", drafts.max_draft.size(), rows));
  DRAFTD_RETURN_IF_ERROR(
      CheckOptionalColumn("drafts.tokens_left", drafts.tokens_left.size(), rows));
  DRAFTD_RETURN_IF_ERROR(
      CheckOptionalColumn("drafts.provisional_counts", drafts.provisional_counts.size(), rows));
  DRAFTD_RETURN_IF_ERROR(CheckCounts("drafts.provisional_counts", drafts.provisional_counts,
                                     drafts.provisional_tokens.size()));
  DRAFTD_RETURN_IF_ERROR(CheckOptionalColumn("drafts.draft_cost", drafts.draft_cost.size(), rows));
  DRAFTD_RETURN_IF_ERROR(CheckMasks(drafts));
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("drafts.token_budget", drafts.token_budget.value_or(0), 0, kAny));
  return CheckRange("drafts.threshold", drafts.threshold.value_or(0), 0, kAny);
}

absl::Status CheckSharing(const Open& open) {
  if (open.publish == Publish::kUnknown) {
    return absl::InvalidArgumentError("this daemon does not know that value of publish");
  }
  if (open.corpus.name.empty() && open.publish != Publish::kNever) {
    return absl::InvalidArgumentError("publish needs a corpus");
  }
  return absl::OkStatus();
}

}  // namespace

void StepOutput::Clear() {
  errors.clear();
  grammar_errors.clear();
  counts.clear();
  match_lengths.clear();
  sources.clear();
  tokens.clear();
  parents.clear();
  probabilities.clear();
  origin_sources.clear();
  origin_positions.clear();
  logits_rows = 0;
  last_change = 0;
  dead_ends.clear();
  mask_counts.clear();
  mask_words.clear();
  masks.clear();
  drafted = accepted = {};
  forecasts = {};
  times = {};
}

absl::Status CheckStep(const StepInput& step, const Limits& limits) {
  DRAFTD_RETURN_IF_ERROR(CheckRange("the length of client_id",
                                    static_cast<int64_t>(step.client_id.size()), 1, kMaxNameBytes));
  DRAFTD_RETURN_IF_ERROR(CheckSize("opens", step.opens.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(CheckSize("forks", step.forks.ids.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(
      CheckSize("truncates", step.truncates.ids.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(CheckSize("appends", step.appends.ids.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(CheckSize("drafts", step.drafts.ids.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(CheckSize("closes", step.closes.size(), "rows", limits.step_rows));
  DRAFTD_RETURN_IF_ERROR(
      CheckColumn("forks.parent_ids", step.forks.parent_ids.size(), step.forks.ids.size()));
  DRAFTD_RETURN_IF_ERROR(
      CheckColumn("truncates.lengths", step.truncates.lengths.size(), step.truncates.ids.size()));
  DRAFTD_RETURN_IF_ERROR(CheckAppends(step.appends));
  return CheckDrafts(step.drafts);
}

absl::Status CheckOpen(const Open& open, const Limits& limits) {
  DRAFTD_RETURN_IF_ERROR(CheckDraftOptions(open.options));
  DRAFTD_RETURN_IF_ERROR(CheckVocabSize(open.vocab_size));
  DRAFTD_RETURN_IF_ERROR(CheckSharing(open));
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the length of the name", std::ssize(open.name), 0, kMaxNameBytes));
  if (open.vocabulary && !open.grammar) {
    return absl::InvalidArgumentError("a vocabulary needs a grammar");
  }
  DRAFTD_RETURN_IF_ERROR(CheckLength("the history", open.tokens.size(), limits.request_tokens));
  DRAFTD_RETURN_IF_ERROR(CheckLength("the hint", open.hint.size(), limits.request_tokens));
  DRAFTD_RETURN_IF_ERROR(CheckLength("stop_tokens and banned_tokens together",
                                     open.stop_tokens.size() + open.banned_tokens.size(),
                                     kMaxForbiddenTokens));
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("output_length", open.output_length, 0, std::ssize(open.tokens)));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(open.tokens, open.vocab_size, "tokens"));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(open.hint, open.vocab_size, "hint"));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(open.stop_tokens, open.vocab_size, "stop_tokens"));
  return CheckTokens(open.banned_tokens, open.vocab_size, "banned_tokens");
}

absl::Status CheckMaskPositions(const MaskPositions& positions) {
  const size_t rows = positions.ids.size();
  DRAFTD_RETURN_IF_ERROR(CheckColumn("positions.lengths", positions.lengths.size(), rows));
  DRAFTD_RETURN_IF_ERROR(CheckColumn("positions.path_counts", positions.path_counts.size(), rows));
  for (const int32_t count : positions.path_counts) {
    DRAFTD_RETURN_IF_ERROR(CheckRange("positions.path_counts", count, 0, 2 * kMaxDraftTokens));
  }
  return CheckCounts("positions.path_counts", positions.path_counts, positions.path_tokens.size());
}

}  // namespace draftd
