// Between the core's columns and the library's rows.
#pragma once

#include <span>
#include <vector>

#include "client/core/forward_pass.h"
#include "client/core/reply.h"
#include "draftd/step.h"

namespace draftd::client {

inline core::ForwardPass ToCore(const ForwardPass& pass) {
  return {pass.tokens, pass.parents, pass.top_tokens, pass.top_logits};
}

// Fills `drafts`, which must be empty. They borrow from the columns, which must fit each other.
template <template <typename> class Column>
void SplitIntoRows(const core::BasicDraftColumns<Column>& columns, std::vector<Draft>& drafts) {
  size_t begin = 0;
  for (size_t row = 0; row < columns.counts.size(); begin += columns.counts[row++]) {
    const auto slice = [&](const auto& values) {
      const std::span column(values);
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
    drafts[row].masks = std::span(columns.masks)
                            .subspan(begin, static_cast<size_t>(columns.mask_counts[row]) *
                                                columns.mask_words[row]);
  }
}

}  // namespace draftd::client
