// Follows one request's output through its grammar, and says what may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/grammar/recognizer.h"

namespace draftd::grammar {

// It holds a text of legal tokens, which grows and shrinks at its end. Not thread-safe.
class Matcher {
 public:
  // Until `start_after` has come, any text is legal. The grammar must outlive this.
  Matcher(const Grammar& grammar, std::vector<Token> start_after);
  Matcher(const Matcher& other);

  // Adds a token, if it is legal.
  bool Push(Token token);
  // Shortens the text.
  void Rewind(int32_t length);
  int32_t length() const { return static_cast<int32_t>(tokens_.size()); }
  // Whether an end token has come. Nothing is legal after it.
  bool ended() const { return length() == end_; }

  // Whether the grammar leaves no choice about the next byte.
  bool NextIsForced() { return !ForcedText(1).empty(); }
  // The tokens that must come next, if the text is split as its tokenizer would split it. They stop
  // short of text that might form one token with what follows.
  void ForcedTokens(std::vector<Token>& tokens);
  // `mask` has the vocabulary's mask_words. After an end token it allows nothing.
  void FillMask(std::span<uint32_t> mask);

  // These three are as in Recognizer.
  bool PushIsQuick() { return !judging() || recognizer_->AcceptIsQuick(); }
  bool MaskIsQuick() { return judging() && recognizer_->MaskIsQuick(); }
  absl::Status status() const { return recognizer_->status(); }

  const Vocabulary& vocabulary() const { return grammar_.vocabulary; }
  // As in Grammar.
  const absl::Status& refusal() const { return grammar_.refusal; }
  size_t bytes() const {
    return sizeof(*this) + tokens_.capacity() * sizeof(Token) + recognizer_->bytes();
  }

 private:
  static constexpr int32_t kNever = INT32_MAX;

  bool judging() const { return length() >= start_ && length() < end_; }
  const std::string& ForcedText(size_t limit);

  const Grammar& grammar_;
  const std::vector<Token> start_after_;
  const std::unique_ptr<Recognizer> recognizer_;  // It has the tokens from start_ on.
  std::vector<Token> tokens_;
  // The lengths at which the grammar starts, and at which an end token has ended it.
  int32_t start_;
  int32_t end_ = kNever;
  std::string forced_;
};

}  // namespace draftd::grammar
