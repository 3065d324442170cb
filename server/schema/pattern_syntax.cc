#include "server/schema/pattern_syntax.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace draftd::schema {
namespace {

using Ranges = std::vector<Range>;

Ranges Merged(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges merged;
  for (const Range& range : ranges) {
    if (merged.empty() || merged.back().last + 1 < range.first) merged.push_back(range);
    merged.back().last = std::max(merged.back().last, range.last);
  }
  return merged;
}

Ranges AllBut(Ranges ranges) {
  ranges.push_back({kFirstSurrogate, kLastSurrogate});
  Ranges rest;
  char32_t next = 0;
  for (const Range& range : Merged(std::move(ranges))) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCodePoint) rest.push_back({next, kLastCodePoint});
  return rest;
}

// The code points of a class in RE2's notation, or none if it has no such class. RE2 has the tables
// of Unicode, but shows them only by matching.
const Ranges& UnicodeClass(const std::string& notation) {
  static const std::string all = [] {
    std::string text;
    for (const Range& range : AllBut({})) {
      for (char32_t next = range.first; next <= range.last; ++next) AppendUtf8(next, text);
    }
    return text;
  }();
  thread_local std::map<std::string, Ranges> known;
  const auto [found, added] = known.try_emplace(notation);
  if (!added) return found->second;
  const RE2 runs(absl::StrCat("(", notation, "+)"), RE2::Quiet);
  re2::StringPiece rest(all);
  for (std::string run; runs.ok() && RE2::FindAndConsume(&rest, runs, &run);) {
    const std::u32string code_points = CodePoints(run);
    found->second.push_back({code_points.front(), code_points.back()});
  }
  return found->second;
}

PatternNode Character(Ranges surely, Ranges possibly) {
  return {.kind = PatternNode::kCharacter,
          .surely = AllBut(AllBut(std::move(surely))),
          .possibly = AllBut(AllBut(std::move(possibly)))};
}

PatternNode Character(char32_t only) { return Character({{only, only}}, {{only, only}}); }

PatternNode OtherCharacter(const PatternNode& node) {
  return Character(AllBut(node.possibly), AllBut(node.surely));
}

bool IsOneCharacter(const PatternNode& node) {
  return node.surely.size() == 1 && node.surely[0].first == node.surely[0].last;
}

// After a failure it is at the end of the text, so every loop ends.
class PatternParser {
 public:
  explicit PatternParser(const std::string& pattern) : rest_(pattern) {}

  absl::StatusOr<PatternNode> Parse() {
    PatternNode node = Choice();
    if (!rest_.empty()) Fail("it has a ) with no (");
    if (!status_.ok()) return status_;
    return node;
  }

 private:
  template <typename... Groups>
  bool Take(const char* syntax, Groups*... groups) {
    thread_local std::map<const char*, RE2> compiled;
    return RE2::Consume(&rest_, compiled.try_emplace(syntax, syntax).first->second, groups...);
  }

  PatternNode Fail(absl::string_view cause) {
    status_.Update(absl::InvalidArgumentError(cause));
    rest_ = "";
    return Character(0);
  }

  PatternNode Choice() {
    PatternNode choice = {PatternNode::kChoice};
    do {
      auto& parts = choice.parts.emplace_back(PatternNode{PatternNode::kSequence}).parts;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        parts.push_back(Repeated(Atom()));
      }
    } while (Take(R"(\|)"));
    return choice;
  }

  PatternNode Repeated(PatternNode atom) {
    PatternNode repeat = {.kind = PatternNode::kRepeat, .max = PatternNode::kUnbounded};
    if (Take(R"(\+)")) {
      repeat.min = 1;
    } else if (Take(R"(\?)")) {
      repeat.max = 1;
    } else if (Take(R"(\{(\d+)\})", &repeat.min)) {
      repeat.max = repeat.min;
    } else if (!Take(R"(\*)") && !Take(R"(\{(\d+),\})", &repeat.min) &&
               !Take(R"(\{(\d+),(\d+)\})", &repeat.min, &repeat.max)) {
      return atom;
    }
    Take(R"(\?)");  // A lazy repeat matches the same texts.
    if (repeat.min > repeat.max) return Fail("it has a repeat whose numbers are out of order");
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  PatternNode Atom() {
    if (Take(R"(\^|\\A)")) return {PatternNode::kStart};
    if (Take(R"(\$|\\[Zz])")) return {PatternNode::kEnd};
    if (Take(R"(\.)")) {
      return OtherCharacter(Character({{'\n', '\n'}}, {{'\n', '\n'}, {'\r', '\r'}, {8232, 8233}}));
    }
    if (Take(R"(\[\^)")) return OtherCharacter(Class());
    if (Take(R"(\[)")) return Class();
    if (Take(R"(\(\?=)")) return Group(PatternNode::kAhead);
    if (Take(R"(\(\?!)")) return Group(PatternNode::kNotAhead);
    if (Take(R"(\(\?:|\(\?P?<\w+>)")) return Group(PatternNode::kSequence);
    if (Take(R"(\(\?)")) return Fail("it has a lookbehind, a flag or another special group");
    if (Take(R"(\()")) return Group(PatternNode::kSequence);
    if (Take(R"([*+?]|\{[\d,]+\})")) return Fail("it has a repeat that is not well formed");
    return OneCharacter();
  }

  PatternNode Group(PatternNode::Kind kind) {
    constexpr int kMaxDepth = 200;
    if (++depth_ > kMaxDepth) return Fail("it is nested too deeply");
    PatternNode group = {kind};
    group.parts.push_back(Choice());
    --depth_;
    return Take(R"(\))") ? std::move(group) : Fail("it has a ( with no )");
  }

  PatternNode Class() {
    Ranges surely;
    Ranges possibly;
    if (Take(R"(\])")) return Fail("validators disagree on a class that begins with ]");
    while (!Take(R"(\])")) {
      if (rest_.empty()) return Fail("it has a [ with no ]");
      if (Take(R"(\[:\^?\w+:\])")) return Fail("validators disagree on the classes of POSIX");
      PatternNode part = OneCharacter();
      if (IsOneCharacter(part) && !rest_.starts_with("-]") && Take("-")) {
        const PatternNode last = OneCharacter();
        if (!IsOneCharacter(last) || last.surely < part.surely) return Fail("it has a bad range");
        part.surely[0].last = part.possibly[0].last = last.surely[0].last;
      }
      surely.insert(surely.end(), part.surely.begin(), part.surely.end());
      possibly.insert(possibly.end(), part.possibly.begin(), part.possibly.end());
    }
    return Character(std::move(surely), std::move(possibly));
  }

  PatternNode OneCharacter() {
    std::string text;
    uint32_t code = 0;
    if (Take(R"(\\([dws]))", &text)) return Shorthand(text[0]);
    if (Take(R"(\\([DWS]))", &text)) return OtherCharacter(Shorthand(text[0] - 'A' + 'a'));
    if (Take(R"(\\p\{(?:Script=|sc=)?(\w+)\})", &text)) return Property(text);
    if (Take(R"(\\P\{(?:Script=|sc=)?(\w+)\})", &text)) return OtherCharacter(Property(text));
    if (Take(R"(\\([tnvfr]))", &text)) return Character('\t' + std::string("tnvfr").find(text));
    if (Take(R"(\\c([A-Za-z]))", &text)) return Character(text[0] % 32);
    if (Take(R"(\\x([[:xdigit:]]{2}))", &text) || Take(R"(\\u([[:xdigit:]]{4}))", &text) ||
        Take(R"(\\u\{([[:xdigit:]]{1,5})\})", &text)) {
      if (!absl::SimpleHexAtoi(text, &code) ||
          (code >= kFirstSurrogate && code <= kLastSurrogate)) {
        return Fail("validators disagree on a surrogate");
      }
      return Character(code);
    }
    if (Take(R"((\\[[:alnum:]]))", &text)) return Fail(absl::StrCat("it has ", text));
    if (Take(R"((?s)([^\\]))", &text) || Take(R"((?s)\\(.))", &text)) {
      return Character(CodePoints(text)[0]);
    }
    return Fail("it ends too soon");
  }

  static PatternNode Shorthand(char letter) {
    if (letter == 'd') return Character({{'0', '9'}}, UnicodeClass(R"(\p{Nd})"));
    if (letter == 'w') {
      return Character({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}},
                       UnicodeClass(R"([\pL\pN\pM\p{Pc}])"));
    }
    return Character({{'\t', '\r'}, {' ', ' '}},
                     UnicodeClass(R"([\pZ\t-\r\x1c-\x1f\x85\x{feff}])"));
  }

  PatternNode Property(const std::string& name) {
    const Ranges& ranges = UnicodeClass(absl::StrCat("\\p{", name == "Letter" ? "L" : name, "}"));
    return ranges.empty() ? Fail(absl::StrCat("it has \\p{", name, "}"))
                          : Character(ranges, ranges);
  }

  re2::StringPiece rest_;
  int depth_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<PatternNode> ParsePattern(const std::string& pattern) {
  return PatternParser(pattern).Parse();
}

}  // namespace draftd::schema
