// Turns the bytes of JSON into the symbols that a schema's automaton reads. It takes only UTF-8 and
// escapes that are well formed, with no surrogate alone.
#pragma once

#include <array>
#include <cstdint>

#include "server/schema/automaton.h"

namespace draftd::grammar {

// A plain value, so that it can be kept for each byte of a text.
class JsonLexer {
 public:
  enum Result {
    kIllegal,     // This is of no more use.
    kUnfinished,  // A character has begun, and will be in `Candidates`.
    kSymbol,
  };

  static JsonLexer InString() { return JsonLexer(kText); }
  JsonLexer() = default;

  Result Take(uint8_t byte) {
    if (mode_ > kText) return TakeInCharacter(byte);
    escaped_ = false;
    value_ = byte;
    if (byte == '"') {
      mode_ = mode_ == kText ? kOutside : kText;
      value_ = schema::kQuote;
    } else if (mode_ == kText && (byte >= 0x80 || schema::NeedsEscape(byte))) {
      return BeginCharacter(byte);
    }
    return kSymbol;
  }

  // After kSymbol.
  char32_t symbol() const { return value_; }
  // After kUnfinished. A range whose `first` is above its `last` is empty.
  std::array<schema::Range, 2> Candidates() const;
  // After either: whether the character is written with a backslash.
  bool escaped() const { return escaped_; }

  bool unfinished() const { return mode_ > kText; }
  bool between_characters() const { return mode_ == kText; }

 private:
  enum Mode : uint8_t { kOutside, kText, kUtf8, kBackslash, kHex, kLowSurrogate };

  explicit JsonLexer(Mode mode) : mode_(mode) {}
  Result BeginCharacter(uint8_t byte);
  Result TakeInCharacter(uint8_t byte);
  Result TakeEscape(uint8_t byte);
  Result TakeDigit(uint32_t digit, int bits);

  char32_t value_ = 0;  // The bits so far.
  Mode mode_ = kOutside;
  uint8_t left_ = 0;    // Bytes, until the character or its high surrogate is whole.
  uint8_t length_ = 0;  // Of a character in UTF-8.
  bool escaped_ = false;
};

}  // namespace draftd::grammar
