#include "server/grammar/matcher.h"

#include <algorithm>

#include "server/grammar/mask_bits.h"

namespace draftd::grammar {
namespace {

std::unique_ptr<Recognizer> NewRecognizer(const Grammar& grammar) {
  if (grammar.compiled) return NewParserRecognizer(*grammar.compiled);
  if (!grammar.table.empty()) return NewTableRecognizer(grammar.table, grammar.vocabulary);
  return NewSchemaRecognizer(grammar.schema, grammar.vocabulary);
}

}  // namespace

Matcher::Matcher(const Grammar& grammar, std::vector<Token> start_after)
    : grammar_(grammar),
      start_after_(std::move(start_after)),
      recognizer_(NewRecognizer(grammar)),
      start_(start_after_.empty() ? 0 : kNever) {}

Matcher::Matcher(const Matcher& other)
    : grammar_(other.grammar_),
      start_after_(other.start_after_),
      recognizer_(other.recognizer_->Clone()),
      tokens_(other.tokens_),
      start_(other.start_),
      end_(other.end_) {}

bool Matcher::Push(Token token) {
  if (length() >= start_) {
    if (ended() || std::ranges::binary_search(grammar_.banned, token) ||
        !recognizer_->Accept(token))
      return false;
    tokens_.push_back(token);
    if (vocabulary().IsEnd(token)) end_ = length();
    return true;
  }
  tokens_.push_back(token);
  if (tokens_.size() >= start_after_.size() &&
      std::equal(start_after_.rbegin(), start_after_.rend(), tokens_.rbegin())) {
    start_ = length();
  }
  return true;
}

void Matcher::Rewind(int32_t length) {
  tokens_.resize(length);
  if (length < start_) start_ = kNever;
  if (length < end_) end_ = kNever;
  recognizer_->Rewind(std::max(0, length - start_));
}

const std::string& Matcher::ForcedText(size_t limit) {
  forced_.clear();
  if (judging()) recognizer_->AddForcedText(limit, forced_);
  return forced_;
}

void Matcher::ForcedTokens(std::vector<Token>& tokens) {
  constexpr size_t kMaxForcedBytes = 96;
  vocabulary().Tokenize(ForcedText(kMaxForcedBytes), tokens);
  if (!tokens.empty()) tokens.pop_back();
}

void Matcher::FillMask(std::span<uint32_t> mask) {
  if (judging()) {
    recognizer_->FillMask(mask);
    for (const Token token : grammar_.banned) Ban(mask, token);
  } else {
    std::ranges::fill(mask, length() < start_ ? ~0U : 0);
  }
  mask.back() &= ~0U >> (-vocabulary().size() & 31);
}

}  // namespace draftd::grammar
