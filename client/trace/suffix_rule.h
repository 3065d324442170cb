// The drafts of vLLM's `suffix` method, which a replay can be compared with. This follows vLLM 0.36
// with its default settings, down to its hash, since collisions change what it drafts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/trace/token_files.h"

namespace draftd::trace {

// A draft continues the longest match of the history's last 24 tokens. That is the latest match in
// the history itself, unless the pool of finished responses has a longer one.
class SuffixRule {
 public:
  static constexpr int kDefaultMaxDraft = 8;

  explicit SuffixRule(size_t max_draft, size_t pool_tokens = 1 << 20);

  // Always `max_draft` tokens, since vLLM fills a short draft with the history's last token. The
  // history must not be empty.
  Tokens Draft(std::span<const int32_t> history) const;

  // Adds a finished request's response to the pool, over the oldest ones if it is full.
  void Finish(std::span<const int32_t> history, size_t prompt_length);

 private:
  // A place in the pool.
  struct Entry {
    int64_t response = -1;  // Its number, or -1 if the entry is unused.
    size_t position = 0;
  };
  // The responses take turns at the entries.
  using Bucket = std::array<Entry, 8>;
  struct Candidate {
    Entry entry;
    size_t match;
  };
  struct Chain {
    Tokens tokens;
    size_t match = 0;
    size_t votes = 0;  // Summed over its tokens.
    size_t voters = 1;
  };

  size_t BucketOf(std::span<const int32_t> key) const;
  std::vector<Candidate> Candidates(std::span<const int32_t> history) const;
  Chain Vote(std::vector<Candidate> voters, size_t match) const;
  Chain FromPool(std::span<const int32_t> history) const;

  const size_t max_draft_;
  Tokens pool_;                  // Responses, each with -1 after it.
  std::vector<Bucket> buckets_;  // Half for keys of 4 tokens, and half for keys of 2.
  size_t pool_end_ = 0;
  int64_t responses_ = 0;
};

}  // namespace draftd::trace
