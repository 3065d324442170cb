#include "server/schema/dfa.h"

#include <support/encoding.h>

#include <algorithm>
#include <tuple>

namespace draftd::schema {
namespace {

std::vector<bool> LeadsToAccepting(const std::vector<Dfa::State>& states) {
  std::vector<std::vector<int32_t>> sources(states.size());
  std::vector<int32_t> found;
  for (int32_t state = 0; state < std::ssize(states); ++state) {
    for (const auto& [range, target] : states[state].moves) sources[target].push_back(state);
    if (states[state].accepting) found.push_back(state);
  }
  std::vector<bool> leads(states.size());
  while (!found.empty()) {
    const int32_t state = found.back();
    found.pop_back();
    if (!leads[state]) found.insert(found.end(), sources[state].begin(), sources[state].end());
    leads[state] = true;
  }
  return leads;
}

Dfa::Moves<int32_t> AnyCharacterTo(int32_t state) {
  return {{kEveryCharacter[0], state}, {kEveryCharacter[1], state}};
}

}  // namespace

std::u32string CodePoints(const std::string& text) {
  std::u32string code_points;
  for (size_t at = 0; at < text.size();) {
    const auto [code_point, length] = xgrammar::ParseNextUTF8(&text[at]);
    code_points.push_back(code_point);
    at += std::max(length, 1);
  }
  return code_points;
}

void AppendUtf8(char32_t code_point, std::string& text) {
  text += xgrammar::CharToUTF8(static_cast<xgrammar::TCodepoint>(code_point));
}

std::vector<Range> RangesBetween(std::vector<char32_t> cuts) {
  std::ranges::sort(cuts);
  std::vector<Range> ranges;
  for (size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i] != cuts[i - 1]) ranges.push_back({cuts[i - 1], cuts[i] - 1});
  }
  return ranges;
}

Dfa::Dfa(std::vector<State> states) {
  const std::vector<bool> live = LeadsToAccepting(states);
  std::vector<int32_t> numbers(states.size());
  for (size_t state = 1; state < states.size(); ++state) {
    numbers[state] = numbers[state - 1] + (live[state - 1] ? 1 : 0);
  }
  std::vector<State> kept;
  for (size_t state = 0; state < states.size(); ++state) {
    if (!live[state]) continue;
    auto& moves = kept.emplace_back(State{.accepting = states[state].accepting}).moves;
    for (const auto& [range, target] : states[state].moves) {
      if (!live[target]) continue;
      const bool joins = !moves.empty() && moves.back().second == numbers[target] &&
                         moves.back().first.last + 1 == range.first;
      if (!joins) moves.emplace_back(range, numbers[target]);
      moves.back().first.last = range.last;
    }
  }
  states_ = std::make_shared<const std::vector<State>>(std::move(kept));
}

const Dfa& Dfa::Everything() {
  static const Dfa everything({{AnyCharacterTo(0), true}});
  return everything;
}

Dfa Dfa::OneOf(std::vector<std::u32string> texts) {
  std::ranges::sort(texts);
  // The texts from `begin` to `end` share their first `depth` symbols.
  using Key = std::tuple<size_t, size_t, size_t>;
  return Explore(Key{0, texts.size(), 0}, [&](const Key& key, Moves<Key>& moves) {
    const auto [begin, end, depth] = key;
    for (size_t i = begin; i < end; ++i) {
      if (texts[i].size() == depth) continue;
      const char32_t symbol = texts[i][depth];
      if (moves.empty() || moves.back().first.first != symbol) {
        moves.emplace_back(Range{symbol, symbol}, Key{i, i, depth + 1});
      }
      ++std::get<1>(moves.back().second);
    }
    return begin < end && texts[begin].size() == depth;
  });
}

Dfa Dfa::Union(std::span<const Dfa> sets) {
  if (sets.size() < 2) return sets.empty() ? Dfa() : sets[0];
  return Union(sets.first(sets.size() / 2)) | Union(sets.subspan(sets.size() / 2));
}

Dfa Dfa::operator&(const Dfa& other) const {
  if (states_ == Everything().states_) return other;
  return Combine(other, [](bool first, bool second) { return first && second; });
}

Dfa Dfa::operator|(const Dfa& other) const {
  return Combine(other, [](bool first, bool second) { return first || second; });
}

Dfa Dfa::operator-(const Dfa& other) const {
  return Combine(other, [](bool first, bool second) { return first && !second; });
}

Dfa Dfa::Combine(const Dfa& other, bool (*rule)(bool, bool)) const {
  using Key = std::pair<int32_t, int32_t>;
  const Key start(empty() ? -1 : 0, other.empty() ? -1 : 0);
  return Explore(start, [&](const Key& key, Moves<Key>& moves) {
    const auto [ours, theirs] = key;
    std::vector<char32_t> cuts;
    AddCuts(ours, cuts);
    other.AddCuts(theirs, cuts);
    for (const Range& range : RangesBetween(std::move(cuts))) {
      const Key next(After(ours, range.first), other.After(theirs, range.first));
      const bool first = next.first >= 0;
      const bool second = next.second >= 0;
      if (rule(first, second) || rule(first, false)) moves.emplace_back(range, next);
    }
    return rule(ours >= 0 && states()[ours].accepting,
                theirs >= 0 && other.states()[theirs].accepting);
  });
}

int32_t Dfa::After(int32_t state, char32_t symbol) const {
  if (state < 0) return -1;
  const Moves<int32_t>& moves = states()[state].moves;
  const auto move =
      std::ranges::lower_bound(moves, symbol, {}, [](const auto& it) { return it.first.last; });
  return move != moves.end() && move->first.first <= symbol ? move->second : -1;
}

bool Dfa::TakesAnything(int32_t state) const {
  return states()[state].accepting && states()[state].moves == AnyCharacterTo(state);
}

bool Dfa::Contains(const std::u32string& text) const {
  int32_t state = empty() ? -1 : 0;
  for (const char32_t symbol : text) state = After(state, symbol);
  return state >= 0 && states()[state].accepting;
}

void Dfa::AddCuts(int32_t state, std::vector<char32_t>& cuts) const {
  if (state < 0) return;
  for (const auto& [range, target] : states()[state].moves) {
    cuts.insert(cuts.end(), {range.first, range.last + 1});
  }
}

}  // namespace draftd::schema
