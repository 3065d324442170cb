// A request's latest draft, kept to see how far the tokens that come next follow it.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/backend/work.h"

namespace draftd {

class LastDraft {
 public:
  struct Accepted {
    int32_t tokens = 0;
    int32_t from_forecasts = 0;  // Those of them that no text proposed.
  };

  // Takes the draft that a batch has made for a row.
  void Set(const Work& work, size_t row);
  void Forget() { walk_ = {}; }

  // To be given every token that is added to the text. Returns how many of the draft's the engine
  // accepted, which only the first append after a draft shows.
  Accepted Follow(std::span<const Token> added);

  // A blend draft leaves a cursor behind for its context and for each of its paths. This names, as
  // RowState::resume does, that of the longest that is a proper prefix of the text.
  // With none, a draft starts where the last one did, so drafting twice gives the same result.
  int32_t cursor() const { return walk_.cursor; }

 private:
  // Where the text has got to.
  struct Walk {
    int32_t cursor = -1;
    int32_t node = -1;         // -1 is the context.
    uint32_t provisional = 0;  // Of those tokens, which come before the nodes.
    bool on_draft = false;
    bool begun = false;
  };

  // -1 if the node has no such child.
  int32_t ChildWith(int32_t node, Token token) const;

  Walk walk_;
  int32_t length_ = 0;
  absl::InlinedVector<Token, 8> tokens_;  // It never shrinks.
  std::vector<int16_t> parents_;          // Empty for a chain.
  std::bitset<kMaxDraftTokens> from_forecasts_;
  std::vector<Token> provisional_;
};

}  // namespace draftd
