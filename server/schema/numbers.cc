#include "server/schema/numbers.h"

#include <array>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <compare>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/schema/pattern.h"

namespace draftd::schema {
namespace {

// From here on a double does not hold every integer.
constexpr double kExactIntegers = 0x1p53;

Dfa NumberSyntax(absl::string_view pattern) {
  return *CompilePattern(absl::StrCat("^(", pattern, ")$"));
}

const Dfa& Decimals() {
  static const Dfa set = NumberSyntax(R"((0|-?[1-9][0-9]*)(\.[0-9]+)?|-0\.0*[1-9][0-9]*)");
  return set;
}

// The shortest that reads back as `number`.
std::string DecimalText(double number) {
  std::array<char, 400> text = {};
  std::to_chars(text.begin(), text.end(), number == 0 ? 0 : number, std::chars_format::fixed);
  return text.data();
}

// What has been read of a decimal.
struct Digits {
  auto operator<=>(const Digits&) const = default;  // NOLINT(modernize-use-nullptr)

  bool negative = false;
  bool in_fraction = false;
  size_t count = 0;  // Of its present part.
  int64_t note = 0;  // The reader's own.
};

// `read(digits, symbol)` takes a digit or the point, and says whether to go on.
template <typename Read, typename Accepts>
Dfa DecimalsWhere(Read read, Accepts accepts) {
  return Decimals() & Dfa::Explore(Digits(), [&](const Digits& digits, Dfa::Moves<Digits>& moves) {
           if (digits == Digits()) moves.emplace_back(Range{'-', '-'}, Digits{.negative = true});
           for (const char32_t symbol : std::u32string(U".0123456789")) {
             Digits next = digits;
             if ((symbol == '.' && digits.in_fraction) || !read(next, symbol)) continue;
             if (symbol == '.') next = {next.negative, true, 0, next.note};
             moves.emplace_back(Range{symbol, symbol}, next);
           }
           return accepts(digits);
         });
}

// Those whose order against `bound`, as -1, 0 or 1, is from `least` to `most`.
Dfa DecimalsInOrder(absl::string_view bound, int least, int most) {
  const bool negative = absl::ConsumePrefix(&bound, "-");
  const std::pair<std::string, std::string> parts = absl::StrSplit(bound, '.');
  const std::string& whole = parts.first;
  const std::string& fraction = parts.second;
  // The note is the order of the magnitudes so far.
  const auto whole_order = [&](const Digits& digits) {
    if (digits.in_fraction || digits.count == whole.size()) return digits.note;
    return digits.count < whole.size() ? int64_t{-1} : 1;
  };
  const auto read = [&](Digits& digits, char32_t symbol) {
    const std::string& part = digits.in_fraction ? fraction : whole;
    const char32_t digit = digits.count < part.size() ? part[digits.count] : '0';
    if (symbol == '.') {
      digits.note = whole_order(digits);
    } else if (digits.note == 0 && symbol != digit) {
      digits.note = symbol < digit ? -1 : 1;
    }
    const bool settled = digits.in_fraction && digits.note != 0;
    digits.count = settled ? 0 : std::min(digits.count + 1, part.size() + 1);
    return true;
  };
  return DecimalsWhere(read, [&](const Digits& digits) {
    int64_t order = whole_order(digits);
    if (order == 0 && (digits.in_fraction ? digits.count : 0) < fraction.size()) order = -1;
    if (digits.negative != negative) order = 1;
    if (digits.negative) order = -order;
    return order >= least && order <= most;
  });
}

}  // namespace

const Dfa& AnyNumber() {
  static const Dfa set = NumberSyntax(R"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)");
  return set;
}

const Dfa& Integers() {
  static const Dfa set = NumberSyntax("0|-?[1-9][0-9]*");
  return set;
}

const Dfa& Fractions() {
  static const Dfa set = NumberSyntax(R"(-?(0|[1-9][0-9]{0,7})\.[0-9]{0,6}[1-9]0*)");
  return set;
}

Dfa NumbersPast(const nlohmann::ordered_json& bound, bool above, bool inclusive) {
  double number = bound;
  // An integer is compared as it is, but 0.99999999999999999 is rounded up to 1.
  const bool exact = inclusive && bound.is_number_integer();
  if (!inclusive || std::abs(number) >= kExactIntegers) {
    number = std::nextafter(number, above ? DBL_MAX : -DBL_MAX);
  }
  Dfa rounded = DecimalsInOrder(DecimalText(number), above ? 0 : -1, above ? 1 : 0);
  if (!exact || std::abs(number) < kExactIntegers) return rounded;
  return rounded | (Integers() & DecimalsInOrder(bound.dump(), above ? 0 : -1, above ? 1 : 0));
}

Dfa NumbersEqualTo(const nlohmann::ordered_json& number) {
  Dfa equal =
      DecimalsInOrder(number.is_number_integer() ? number.dump() : DecimalText(number), 0, 0);
  if (std::abs(number.get<double>()) <= kExactIntegers) return equal;
  // An integer and the double that is nearest to it differ.
  return number.is_number_integer() ? equal & Integers() : equal - Integers();
}

std::optional<Dfa> MultiplesOf(double divisor) {
  constexpr int64_t kMaxModulus = 10'000;
  constexpr size_t kMaxPlaces = 4;
  const std::pair<std::string, std::string> parts = absl::StrSplit(DecimalText(divisor), '.');
  const size_t places = parts.second.size();
  const double scaled = divisor * std::pow(10, places);
  if (places > kMaxPlaces || scaled > kMaxModulus || std::fmod(divisor, 0x1p-4) != 0) {
    return std::nullopt;
  }
  // The note is the remainder of the digits so far, read as one integer.
  const auto modulus = static_cast<int64_t>(scaled);
  const auto read = [&](Digits& digits, char32_t symbol) {
    if (symbol == '.') return true;
    if (digits.in_fraction && digits.count == places) return symbol == '0';
    digits.note = (digits.note * 10 + (symbol - '0')) % modulus;
    digits.count = digits.in_fraction ? digits.count + 1 : 1;
    return true;
  };
  const Dfa multiples = DecimalsWhere(read, [&](const Digits& digits) {
    const size_t missing = places - (digits.in_fraction ? digits.count : 0);
    return digits.note * static_cast<int64_t>(std::pow(10, missing)) % modulus == 0;
  });
  // Validators divide doubles, unless both numbers are integers.
  static const Dfa short_ones = NumberSyntax(R"(-?[0-9]{1,15}|-?[0-9]{1,9}\.[0-9]+)");
  return multiples & short_ones;
}

}  // namespace draftd::schema
