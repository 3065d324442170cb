// The n-gram rules, as a score for each position: the best score in one pass is the match.
#pragma once

#include <cstdint>

#include "kernels/batch/row.h"
#include "kernels/batch/row_ops.h"

namespace draftd::ngram {

// Orders matches: longer is greater, then further left. Zero is no match.
using Score = uint32_t;
inline constexpr int kPositionBits = 24;
inline constexpr uint32_t kPositionMask = (1U << kPositionBits) - 1;

DRAFTD_HD Match MatchOf(Score score) {
  return {static_cast<int32_t>(score >> kPositionBits),
          static_cast<int32_t>(~score & kPositionMask)};
}

DRAFTD_HD bool DraftsByScan(const Row& row) {
  return row.method == Method::kScan || row.method == Method::kSplitScan;
}

// Whether the scan has anything to do for a row. It stores the tokens of rows with no index.
DRAFTD_HD bool IsScanRow(const Row& row) {
  return DraftsByScan(row) || (row.index == IndexKind::kNone && row.text != nullptr);
}

// What a row is looking for, and where.
class Search {
 public:
  DRAFTD_HD explicit Search(const Row& row)
      : text_(row.text),
        end_(row.context_length()),
        seam_(row.method == Method::kSplitScan ? row.output_begin : 0) {
    const int32_t available = end_ - Max(seam_, row.prompt_begin);
    pattern_length_ = Min(available, row.max_match == 0 ? kMaxMatchLength : row.max_match);
    if (!DraftsByScan(row) || pattern_length_ < row.min_match) pattern_length_ = 0;
  }

  // How many of the context's last tokens take part. Zero if there is nothing to search for.
  DRAFTD_HD int32_t pattern_length() const { return pattern_length_; }

  // Fills `pattern` with those tokens, newest first. The callers share the work by `first`, `step`.
  DRAFTD_HD void LoadPattern(const BatchView& batch, const Row& row, int32_t first, int32_t step,
                             Token* pattern) const {
    for (int32_t i = first; i < pattern_length_; i += step) {
      pattern[i] = ContextToken(batch, row, end_ - 1 - i);
    }
  }

  // Scores the occurrence whose last token, known to equal pattern[0], is at `position`. Reads no
  // text after it.
  DRAFTD_HD Score ScoreAt(const Token* pattern, int32_t position) const {
    const int32_t next = position + 1;
    if (next == end_ || next == seam_) return 0;
    const int32_t limit = Min(pattern_length_, next > seam_ ? next - seam_ : next);
    int32_t length = 1;
    while (length < limit && text_[position - length] == pattern[length]) ++length;
    return static_cast<Score>(length) << kPositionBits |
           (~static_cast<Score>(next) & kPositionMask);
  }

  // Whether a position right of those that gave `best` could still beat it.
  DRAFTD_HD bool CanImprove(Score best) const { return MatchOf(best).length < pattern_length_; }

  // Where a copy from `match` has to stop.
  DRAFTD_HD int32_t CopyEnd(Match match) const { return match.next < seam_ ? seam_ : end_; }

 private:
  const Token* text_;
  int32_t end_;
  int32_t seam_;  // Neither a match nor a copy crosses it.
  int32_t pattern_length_;
};

}  // namespace draftd::ngram
