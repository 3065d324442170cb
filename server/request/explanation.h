// A request's history and last draft, with the passages that the draft was copied from. The types
// mirror ExplainReply in proto/draftd/v1/draftd.proto, which gives the meaning of each field.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "server/corpus/corpus.h"
#include "server/request/history.h"
#include "server/request/last_draft.h"

namespace draftd {

struct QuotedPassage {
  std::vector<int32_t> nodes;
  Place place;
  std::vector<Token> before;
  std::vector<Token> after;
};

struct ExplainedDraft {
  int32_t history_length = 0;
  std::vector<Token> provisional;
  std::vector<Token> tokens;
  std::vector<int32_t> parents;
  std::vector<float> probabilities;
  std::vector<QuotedPassage> passages;
};

struct Explanation {
  std::string client_id;
  std::string name;
  int32_t length = 0;
  int32_t prompt_length = 0;
  std::vector<Token> history;
  ExplainedDraft last_draft;
};

// `corpus` may be null.
ExplainedDraft ExplainDraft(const LastDraft& draft, const History& history, const Corpus* corpus);

// A search for requests by name, and what it has found.
struct RequestSearch {
  static constexpr size_t kMostExplained = 8;

  bool Matches(absl::string_view request_name) const;

  absl::string_view name;
  size_t last_tokens = SIZE_MAX;
  bool as_word = false;  // The name may have more before and after it, behind punctuation.

  int32_t found = 0;
  std::vector<Explanation> explained;
};

}  // namespace draftd
