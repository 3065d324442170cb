// A request's latest draft, kept to see how far the tokens that come next follow it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/device/work.h"

namespace draftd {

// Each `text` must continue the one that was drafted for, unless Forget has been called.
class LastDraft {
 public:
  // Takes the draft that a batch has made for a row.
  void Set(const Work& work, size_t row);
  void Forget() { text_length_ = -1; }

  // How many of its tokens the engine accepted, if `added` is the first append after it.
  int32_t Accepted(int32_t text_length, std::span<const Token> added) const;

  // A blend draft leaves a cursor behind for each query that it made. This names the one that the
  // text leads to, as RowState::resume does, so that no query is made just to move a cursor.
  int32_t CursorFor(std::span<const Token> text) const;

 private:
  struct Path {
    int32_t length = 0;
    int32_t tip = -1;
  };

  // Takes the provisional tokens off the front of `added`, if it has them.
  bool SkipProvisional(std::span<const Token>& added) const;
  // The longest path among the first `node_count` nodes that `tokens` begin with.
  Path Follow(std::span<const Token> tokens, int32_t node_count) const;

  int32_t text_length_ = -1;
  int32_t queries_ = 0;  // That it could make.
  int32_t length_ = 0;
  absl::InlinedVector<Token, 8> tokens_;  // It never shrinks.
  std::vector<int16_t> parents_;          // Empty for a chain.
  std::vector<Token> provisional_;
};

}  // namespace draftd
