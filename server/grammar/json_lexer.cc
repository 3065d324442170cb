#include "server/grammar/json_lexer.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"

namespace draftd::grammar {
namespace {

using schema::Range;

constexpr Range kNoRange = {1, 0};
constexpr char32_t kFirstLow = 0xDC00;
constexpr char32_t kFirstPair = 0x10000;
// "\uDC" and two more digits.
constexpr int kLowBytes = 6;

// Every number that begins with `value` and has `bits` more.
Range Completions(char32_t value, int bits) { return {value << bits, ((value + 1) << bits) - 1}; }

Range Within(Range range, char32_t first, char32_t last) {
  return {std::max(range.first, first), std::min(range.last, last)};
}

int HexDigit(uint8_t byte) {
  if (!absl::ascii_isxdigit(byte)) return -1;
  return byte <= '9' ? byte - '0' : absl::ascii_tolower(byte) - 'a' + 10;
}

}  // namespace

JsonLexer::Result JsonLexer::BeginCharacter(uint8_t byte) {
  if (byte == '\\') {
    mode_ = kBackslash;
    escaped_ = true;
    return kUnfinished;
  }
  length_ = std::countl_one(byte);
  if (length_ < 2 || length_ > 4) return kIllegal;
  mode_ = kUtf8;
  value_ = 0;
  left_ = length_;
  return TakeDigit(byte & 0x7F >> length_, 0);
}

JsonLexer::Result JsonLexer::TakeInCharacter(uint8_t byte) {
  if (mode_ == kUtf8) return byte >> 6 == 2 ? TakeDigit(byte & 0x3F, 6) : kIllegal;
  if (mode_ == kBackslash) return TakeEscape(byte);
  const int digit = HexDigit(byte);
  if (mode_ == kLowSurrogate && left_ > 3) {
    return absl::ascii_tolower(byte) == "\\ud"[kLowBytes - left_--] && byte != 'U' ? kUnfinished
                                                                                   : kIllegal;
  }
  // The first two bits of that digit only mark the surrogate as a low one.
  if (mode_ == kLowSurrogate && left_ == 3) return digit < 12 ? kIllegal : TakeDigit(digit - 12, 2);
  return digit < 0 ? kIllegal : TakeDigit(digit, 4);
}

JsonLexer::Result JsonLexer::TakeEscape(uint8_t byte) {
  if (byte == 'u') {
    mode_ = kHex;
    value_ = 0;
    left_ = 4;
    return kUnfinished;
  }
  const size_t place = absl::string_view("\"\\/bfnrt").find(static_cast<char>(byte));
  if (place == absl::string_view::npos) return kIllegal;
  value_ = U"\"\\/\b\f\n\r\t"[place];
  mode_ = kText;
  return kSymbol;
}

JsonLexer::Result JsonLexer::TakeDigit(uint32_t digit, int bits) {
  value_ = value_ << bits | digit;
  --left_;
  const auto [basic, paired] = Candidates();
  if (basic.first > basic.last && paired.first > paired.last) return kIllegal;
  if (left_ > 0) return kUnfinished;
  if (mode_ == kHex && paired.first <= paired.last) {
    value_ = paired.first >> 10;
    mode_ = kLowSurrogate;
    left_ = kLowBytes;
    return kUnfinished;
  }
  mode_ = kText;
  return kSymbol;
}

std::array<Range, 2> JsonLexer::Candidates() const {
  if (mode_ == kBackslash) return {Range{0, schema::kLastCodePoint}, kNoRange};
  if (mode_ == kLowSurrogate) return {Completions(value_, std::min(10, 4 * left_)), kNoRange};
  const Range all = Completions(value_, (mode_ == kUtf8 ? 6 : 4) * left_);
  // Only the range of the lead byte ED, and of the digit D, reaches into the surrogates.
  const bool high = all.first > schema::kLastSurrogate || all.last >= kFirstPair;
  const Range basic = Within(all, 0, high ? schema::kLastCodePoint : schema::kFirstSurrogate - 1);
  if (mode_ == kUtf8) {
    constexpr char32_t kShortest[] = {0, 0, 0x80, 0x800, kFirstPair};
    return {Within(basic, kShortest[length_], schema::kLastCodePoint), kNoRange};
  }
  if (left_ == 4) return {Range{0, schema::kLastCodePoint}, kNoRange};
  const Range highs = Within(all, schema::kFirstSurrogate, kFirstLow - 1);
  if (highs.first > highs.last) return {basic, kNoRange};
  return {basic, Range{kFirstPair + ((highs.first - schema::kFirstSurrogate) << 10),
                       kFirstPair + ((highs.last + 1 - schema::kFirstSurrogate) << 10) - 1}};
}

}  // namespace draftd::grammar
