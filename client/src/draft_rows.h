// From a reply's columns to one Draft for each row.
#pragma once

#include <span>
#include <vector>

#include "base/column.h"
#include "draftd/step.h"

namespace draftd::client {

// Columns that have been checked to fit each other.
struct DraftColumnsView {
  std::span<const int32_t> counts;
  std::span<const int32_t> match_lengths;
  std::span<const int32_t> sources;
  std::span<const int32_t> tokens;
  std::span<const int32_t> parents;
  std::span<const float> probabilities;
  std::span<const int32_t> dead_ends;
  std::span<const int32_t> mask_counts;
  std::span<const int32_t> mask_words;
  std::span<const uint32_t> masks;
};

// Fills `drafts`, which must be empty. They borrow from the columns.
inline void SplitIntoRows(const DraftColumnsView& columns, std::vector<Draft>& drafts) {
  size_t begin = 0;
  for (size_t row = 0; row < columns.counts.size(); begin += columns.counts[row++]) {
    const auto slice = [&](auto column) {
      return column.empty() ? column : column.subspan(begin, columns.counts[row]);
    };
    drafts.push_back({.tokens = slice(columns.tokens),
                      .parents = slice(columns.parents),
                      .probabilities = slice(columns.probabilities),
                      .match_length = columns.match_lengths[row],
                      .source = static_cast<v1::Source>(columns.sources[row])});
  }
  for (const int32_t row : columns.dead_ends) drafts[row].dead_end = true;
  begin = 0;
  for (size_t row = 0; row < columns.mask_counts.size(); begin += drafts[row++].masks.size()) {
    drafts[row].mask_words = columns.mask_words[row];
    drafts[row].masks = columns.masks.subspan(
        begin, static_cast<size_t>(columns.mask_counts[row]) * columns.mask_words[row]);
  }
}

}  // namespace draftd::client
