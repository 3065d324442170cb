// xgrammar's Earley parser, following one text. This is the one place that looks inside xgrammar:
// its public calls do not say what they will cost, and its search for forced text never returns
// from a grammar that forces text without end.
#pragma once

#include <xgrammar/matcher.h>

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/batch/token.h"

namespace draftd::grammar {

using ByteSet = std::bitset<256>;

// Any call may throw, as xgrammar's do. Not thread-safe.
class Parser {
 public:
  explicit Parser(const xgrammar::CompiledGrammar& grammar)
      : grammar_(grammar), matcher_(grammar) {}
  Parser(const Parser& other) : grammar_(other.grammar_), matcher_(other.matcher_.Fork()) {}
  Parser(Parser&&) = default;

  // False, with no change, if the token is illegal.
  bool Accept(Token token) { return matcher_.AcceptToken(token); }
  void Rollback(int32_t tokens) { matcher_.Rollback(tokens); }
  // The same for bytes, which must all be rolled back before any call that takes a token.
  bool AcceptByte(uint8_t byte);
  void RollbackBytes(int32_t count);

  // The byte that must come next, if there is no other way on.
  std::optional<uint8_t> ForcedByte() const;
  // Returns the bytes that may come next. Marks in `run_starts` each byte that the grammar may
  // treat differently here from the byte below it.
  ByteSet NextBytes(ByteSet* run_starts = nullptr) const;
  // Whether the grammar has ways on that are single tokens, and not bytes.
  bool NamesTokens() const;
  int32_t mask_words() const;
  void FillMask(std::span<uint32_t> mask);

  // How many ways of parsing are open. The next byte takes between that and its square in time.
  int32_t width() const;
  // How many tokens FillMask would have to try one by one.
  int64_t MaskCost();
  size_t bytes() const;

  // Numbers that are equal for two texts only if the grammar allows the same after both. Nothing
  // if they would be too many, or if what is allowed depends on more than a text's bytes.
  std::optional<std::vector<int32_t>> Signature() const;

 private:
  xgrammar::CompiledGrammar grammar_;
  xgrammar::GrammarMatcher matcher_;
};

}  // namespace draftd::grammar
