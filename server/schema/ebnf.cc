#include "server/schema/ebnf.h"

#include <algorithm>
#include <deque>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "server/schema/document.h"

namespace draftd::schema {
namespace {

constexpr size_t kMaxRules = 16384;
// xgrammar tries every token in each of these, which takes 25 ms for 200,000.
constexpr int kMaxWideRules = 300;

// `escape` follows a backslash. It is any character.
constexpr char kEscapeRules[] = R"(
escape ::= ["\\/bfnrt] | "u" ([0-9a-ce-fA-CE-F] hex | [dD] [0-7] | high) hex hex
high ::= [dD] [89abAB] hex hex "\\u" [dD] [c-fC-F]
hex ::= [0-9a-fA-F]
)";

class EbnfWriter {
 public:
  explicit EbnfWriter(const Automaton& automaton) : automaton_(automaton) {}

  std::optional<std::string> Write() {
    std::string text = absl::StrCat("root ::= ", *RuleFor(Automaton::kRoot, 0), kEscapeRules);
    for (int wide = 0; !waiting_.empty(); waiting_.pop_front()) {
      const auto [state, count] = waiting_.front();
      wide += automaton_.IsWide(state) ? 1 : 0;
      if (names_.size() > kMaxRules || wide > kMaxWideRules) return std::nullopt;
      absl::StrAppend(&text, names_[{state, count}],
                      " ::= ", absl::StrJoin(Choices(state, count), " | "), "\n");
    }
    return text;
  }

 private:
  // For entering `state` with `count`, if that is allowed.
  std::optional<std::string> RuleFor(int32_t state, int32_t count) {
    count += automaton_.states[state].weight;
    if (count > automaton_.states[state].limit) return std::nullopt;
    const auto [found, added] =
        names_.try_emplace({state, count}, absl::StrCat("s", names_.size()));
    if (added) waiting_.push_back(found->first);
    return found->second;
  }

  std::vector<std::string> Choices(int32_t state, int32_t count) {
    const Automaton::State& from = automaton_.states[state];
    std::vector<std::string> choices;
    if (from.ends != Automaton::kNone) choices.emplace_back(R"("")");
    for (const auto& [rule, target] : automaton_.JumpsOf(state)) {
      const std::optional<std::string> next = RuleFor(target, count);
      if (next)
        choices.push_back(rule == Automaton::kNone ? *next : *RuleFor(rule, 0) + " " + *next);
    }
    std::map<std::string, std::string> classes;  // By the rule that they lead to.
    for (const auto& [symbols, target] : automaton_.EdgesOf(state)) {
      const std::optional<std::string> next = RuleFor(target, count);
      if (!next) continue;
      if (symbols.first == kQuote) {
        choices.push_back(absl::StrCat(R"("\"" )", *next));
      } else {
        AddSymbols(from, symbols, *next, classes[*next], choices);
      }
    }
    for (const auto& [next, ranges] : classes) {
      if (!ranges.empty()) choices.push_back(absl::StrCat("[", ranges, "] ", next));
      if (from.takes_any_text) choices.push_back(absl::StrCat(R"("\\" escape )", next));
    }
    return choices;
  }

  // Adds those that stand for themselves to `ranges`, and the escapes of the others to `choices`.
  static void AddSymbols(const Automaton::State& from, Range symbols, const std::string& next,
                         std::string& ranges, std::vector<std::string>& choices) {
    const auto add_range = [&](char32_t first, char32_t last) {
      if (first > last) return;
      absl::StrAppendFormat(&ranges, R"(\U%08x-\U%08x)", uint32_t{first}, uint32_t{last});
    };
    for (char32_t symbol = symbols.first; symbol <= std::min<char32_t>(symbols.last, '\\');
         ++symbol) {
      if (!from.in_string || !NeedsEscape(symbol)) continue;
      if (symbol > 0) add_range(symbols.first, symbol - 1);
      symbols.first = symbol + 1;
      if (from.takes_any_text) continue;
      const std::string quoted = Json(std::string(1, static_cast<char>(symbol))).dump();
      choices.push_back(absl::StrCat(Json(quoted.substr(1, quoted.size() - 2)).dump(), " ", next));
    }
    add_range(symbols.first, symbols.last);
  }

  const Automaton& automaton_;
  std::map<std::pair<int32_t, int32_t>, std::string> names_;  // By state and count.
  std::deque<std::pair<int32_t, int32_t>> waiting_;
};

}  // namespace

std::optional<std::string> ToEbnf(const Automaton& automaton) {
  return EbnfWriter(automaton).Write();
}

}  // namespace draftd::schema
