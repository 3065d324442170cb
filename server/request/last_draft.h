// A request's latest draft, kept to see how far the tokens that come next follow it, and to explain
// it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/backend/work.h"
#include "server/request/origins.h"

namespace draftd {

class LastDraft {
 public:
  struct Accepted {
    int32_t tokens = 0;
    int32_t from_forecasts = 0;  // Those of them that no text proposed.
  };

  // Takes the draft that a batch has made for a row.
  void Set(const Work& work, size_t row);
  void Forget() {
    walk_ = {};
    length_ = history_length_ = 0;
    provisional_.clear();
  }

  // To be given every token that is added to the text. Returns how many of the draft's the engine
  // accepted, which only the first append after a draft shows.
  Accepted Follow(std::span<const Token> added);

  // A blend draft leaves a cursor behind for its context and for each of its paths. This names, as
  // RowState::resume does, that of the longest that is a proper prefix of the text.
  // With none, a draft starts where the last one did, so drafting twice gives the same result.
  int32_t cursor() const { return walk_.cursor; }

  // Of the history that it was made for.
  int32_t history_length() const { return history_length_; }
  std::span<const Token> provisional() const { return provisional_; }
  std::span<const Token> tokens() const { return {tokens_.data(), static_cast<size_t>(length_)}; }
  // An exact policy's nodes have a probability of 0.
  blend::Node node(int32_t index) const;
  const TextStarts& starts() const { return starts_; }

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
  // Without either, following a draft need not fetch its nodes.
  bool is_tree_ = false;
  bool had_forecasts_ = false;
  std::vector<blend::Node> nodes_;  // Empty under an exact policy,
  int32_t copied_from_ = 0;         // which copies from one place.
  int32_t history_length_ = 0;
  TextStarts starts_;
  std::vector<Token> provisional_;
};

}  // namespace draftd
