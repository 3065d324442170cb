// A vocabulary: the bytes that each token stands for, which a grammar needs to judge tokens.
#pragma once

#include <xgrammar/tokenizer_info.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/core/grammar_spec.h"
#include "server/grammar/token_lists.h"

namespace draftd::grammar {

// A copy of a VocabularySpec, which is quick to make and to compare.
struct VocabularyText {
  static VocabularyText From(const VocabularySpec& spec);
  bool operator==(const VocabularyText&) const = default;

  // Of this and of a Vocabulary that is made from it, at most.
  size_t EstimateBytes() const;

  TokenEncoding encoding = TokenEncoding::kRaw;
  int32_t size = 0;
  std::vector<int32_t> lengths;
  std::string text;
  std::vector<Token> end_tokens;
  std::vector<Token> control_tokens;
};

// Constant once it is made, which takes some 0.3 s for 200,000 tokens.
class Vocabulary {
 public:
  explicit Vocabulary(const VocabularyText& text);

  const xgrammar::TokenizerInfo& xgrammar() const { return xgrammar_; }
  const TokenLists& lists() const { return lists_; }
  std::span<const Token> end_tokens() const { return end_tokens_; }
  int32_t size() const { return size_; }
  int32_t mask_words() const { return (size_ + 31) / 32; }
  bool IsEnd(Token token) const { return std::ranges::count(end_tokens_, token) > 0; }
  // Empty for any number that is not a token of ordinary text.
  absl::string_view TextOf(Token token) const {
    return static_cast<size_t>(token) < texts_.size() ? texts_[token] : absl::string_view();
  }

  // Splits text as byte-pair encoding would if tokens were numbered in the order of their merges,
  // which holds for most tokenizers. Stops at a byte that no token stands for.
  void Tokenize(absl::string_view text, std::vector<Token>& tokens) const;

 private:
  static constexpr Token kNoToken = INT32_MAX;
  Token Find(absl::string_view text) const;

  const xgrammar::TokenizerInfo xgrammar_;
  const int32_t size_;
  const std::vector<Token> end_tokens_;
  const TokenLists lists_;  // These three point into xgrammar_.
  std::vector<absl::string_view> texts_;
  absl::flat_hash_map<absl::string_view, Token> by_text_;
};

}  // namespace draftd::grammar
