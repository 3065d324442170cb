#include "server/grammar/matcher.h"

#include <algorithm>

namespace draftd::grammar {

Matcher::Matcher(const Grammar& grammar, std::vector<Token> start_after)
    : vocabulary_(grammar.vocabulary),
      start_after_(std::move(start_after)),
      recognizer_(grammar.compiled ? NewParserRecognizer(*grammar.compiled)
                                   : NewTableRecognizer(grammar.table, vocabulary_)),
      start_(start_after_.empty() ? 0 : kNever) {}

Matcher::Matcher(const Matcher& other)
    : vocabulary_(other.vocabulary_),
      start_after_(other.start_after_),
      recognizer_(other.recognizer_->Clone()),
      tokens_(other.tokens_),
      start_(other.start_),
      end_(other.end_) {}

bool Matcher::Push(Token token) {
  if (length() >= start_) {
    if (ended() || !recognizer_->Accept(token)) return false;
    tokens_.push_back(token);
    if (vocabulary_.IsEnd(token)) end_ = length();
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
  vocabulary_.Tokenize(ForcedText(kMaxForcedBytes), tokens);
  if (!tokens.empty()) tokens.pop_back();
}

void Matcher::FillMask(std::span<uint32_t> mask) {
  if (judging()) {
    recognizer_->FillMask(mask);
  } else {
    std::ranges::fill(mask, length() < start_ ? ~0U : 0);
  }
  mask.back() &= ~0U >> (-vocabulary_.size() & 31);
}

}  // namespace draftd::grammar
