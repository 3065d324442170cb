#include "server/grammar/vocabulary.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace draftd::grammar {

static_assert(static_cast<int>(TokenEncoding::kByteFallback) ==
                  static_cast<int>(xgrammar::VocabType::BYTE_FALLBACK) &&
              static_cast<int>(TokenEncoding::kByteLevel) ==
                  static_cast<int>(xgrammar::VocabType::BYTE_LEVEL));

namespace {

xgrammar::TokenizerInfo ToXgrammar(const VocabularyText& from) {
  // xgrammar takes no notice of an end token past the last that it is given.
  std::vector<std::string> tokens(
      std::max<size_t>(from.lengths.size(), std::ranges::max(from.end_tokens) + 1));
  for (size_t token = 0, at = 0; token < from.lengths.size(); at += from.lengths[token++]) {
    tokens[token] = from.text.substr(at, from.lengths[token]);
  }
  return {tokens, static_cast<xgrammar::VocabType>(from.encoding), from.size, from.end_tokens};
}

}  // namespace

VocabularyText VocabularyText::From(const VocabularySpec& spec) {
  return {spec.encoding,
          spec.size,
          {spec.lengths.begin(), spec.lengths.end()},
          std::string(spec.text),
          {spec.end_tokens.begin(), spec.end_tokens.end()},
          {spec.control_tokens.begin(), spec.control_tokens.end()}};
}

size_t VocabularyText::EstimateBytes() const {
  constexpr size_t kBytesPerToken = 204;
  return kBytesPerToken * size + 3 * text.size();
}

Vocabulary::Vocabulary(const VocabularyText& text)
    : xgrammar_(ToXgrammar(text)),
      size_(text.size),
      end_tokens_(text.end_tokens),
      lists_(xgrammar_.GetSortedDecodedVocab(), mask_words()),
      texts_(size_) {
  by_text_.reserve(text.lengths.size());
  for (const auto& [token, bytes] : xgrammar_.GetSortedDecodedVocab()) {
    texts_[token] = bytes;
    // Of two tokens for one text, the lower is a byte that the tokenizer only falls back on.
    Token& chosen = by_text_[bytes];
    chosen = std::max(chosen, token);
  }
}

Token Vocabulary::Find(absl::string_view text) const {
  const auto found = by_text_.find(text);
  return found == by_text_.end() ? kNoToken : found->second;
}

void Vocabulary::Tokenize(absl::string_view text, std::vector<Token>& tokens) const {
  struct Piece {
    uint32_t begin;
    Token merged;  // The token that it would make with the next piece.
  };
  absl::InlinedVector<Piece, 64> pieces;
  for (uint32_t at = 0; at <= text.size(); ++at) pieces.push_back({at, kNoToken});
  const auto find = [&](size_t first, size_t count) {
    if (first + count >= pieces.size()) return kNoToken;
    const uint32_t begin = pieces[first].begin;
    return Find(text.substr(begin, pieces[first + count].begin - begin));
  };
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i].merged = find(i, 2);
  while (true) {
    const size_t best = std::ranges::min_element(pieces, {}, &Piece::merged) - pieces.begin();
    if (pieces[best].merged == kNoToken) break;
    pieces.erase(pieces.begin() + best + 1);
    pieces[best].merged = find(best, 2);
    if (best > 0) pieces[best - 1].merged = find(best - 1, 2);
  }
  tokens.clear();
  for (Token token = 0; (token = find(tokens.size(), 1)) != kNoToken;) tokens.push_back(token);
}

}  // namespace draftd::grammar
