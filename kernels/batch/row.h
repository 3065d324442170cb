// What every kernel is given: rows of plain data, one per request, and the arrays that they index.
#pragma once

#include <cstdint>

#include "kernels/batch/automaton_layout.h"
#include "kernels/batch/blend_layout.h"
#include "kernels/batch/token.h"

namespace draftd {

// The index that a row brings up to date.
enum class IndexKind : uint8_t { kNone, kAutomaton, kBlend };

// The algorithm that makes a row's draft. A request's policy chooses one for each step.
enum class Method : uint8_t {
  kNone,
  kScan,       // The longest, leftmost match.
  kSplitScan,  // The same, with prompt and output as separate texts.
  kAutomaton,
  kBlend,
};

// Where a draft's first token was copied from.
enum class Source : int32_t {
  kNone,
  kNotReady,  // The index is behind the history, so there is no draft.
  kHint,
  kPrompt,
  kOutput,
  kCorpus,
  kGrammar,  // Never from a back end.
  kForecast,
};

// One request's part in a batch. Its text is [hint, separator] prompt, output.
struct Row {
  // In the back end's memory, 16-byte aligned, with room for context_length() tokens in whole
  // 16-byte words. Null in a row that only holds a place.
  Token* text = nullptr;
  int32_t stored = 0;       // Tokens that `text` has already.
  int32_t length = 0;       // Tokens that it has after this batch.
  int32_t provisional = 0;  // Tokens that follow those, for this draft alone.
  int32_t prompt_begin = 0;
  int32_t output_begin = 0;

  // The row's part of the payload: the text from `stored` to context_length(), then the tokens that
  // must not be drafted, in ascending order, then a mask for each of the draft's first depths, and
  // then blend's forecasts.
  int32_t payload_begin = 0;
  int32_t forbidden_count = 0;
  int32_t mask_count = 0;
  int32_t mask_words = 0;

  int32_t draft_begin = 0;  // Where in the batch's drafts there is room for max_draft tokens.
  int32_t max_draft = 0;
  int32_t max_depth = kMaxDraftTokens;  // Of a tree.
  int32_t min_match = 1;
  int32_t max_match = 0;  // At most kMaxMatchLength; 0 sets no bound.

  IndexKind index = IndexKind::kNone;
  Method method = Method::kNone;
  automaton::View automaton;
  blend::RowState blend;

  DRAFTD_HD int32_t context_length() const { return length + provisional; }
  // Whether its draft comes with a Node for each token. Any other is a chain with no probabilities.
  DRAFTD_HD bool has_nodes() const { return method == Method::kBlend; }
};

// What a batch did for a row. Set before the launch, and updated in place.
struct Outcome {
  int32_t draft_length = 0;
  int32_t match_length = 0;
  Source source = Source::kNone;
  int32_t copied_from = 0;  // Of an exact draft: the position of its first token in the text.
  automaton::Progress automaton;
};

struct BatchView {
  const Row* rows;
  Outcome* outcomes;
  const Token* payload;
  Token* drafts;
  blend::Node* nodes;  // One beside each of the drafts. Only blend fills them.
  int32_t row_count;
};

}  // namespace draftd
