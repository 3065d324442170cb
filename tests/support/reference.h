// The drafting rules by brute force, written from their descriptions and sharing no product code.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace draftd::test {

struct ReferenceQuery {
  std::vector<int32_t> hint;
  std::vector<int32_t> prompt;
  std::vector<int32_t> output;  // With any provisional tokens.
  int min_ngram = 1;
  std::optional<int> max_ngram;
  int max_draft = 0;
  bool split_prompt = false;
  std::vector<int32_t> forbidden;
};

struct ReferenceDraft {
  std::vector<int32_t> tokens;
  int match_length = 0;
  int position = -1;  // Of the first token copied, counted from the start of the prompt.
};

ReferenceDraft DraftByBruteForce(const ReferenceQuery& query);

// FastDeploy's batch threshold. `tokens` is 1 + the draft length for each row, or 0 if it is idle.
std::vector<int> ApplyThreshold(const std::vector<int>& tokens, int threshold);

}  // namespace draftd::test
