// A set of texts, as a deterministic finite automaton over code points. Patterns, formats, ranges
// of numbers and lists of names all become one, and can then be combined.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace draftd::schema {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;
inline constexpr char32_t kFirstSurrogate = 0xD800;
inline constexpr char32_t kLastSurrogate = 0xDFFF;

// Both ends belong to it.
struct Range {
  auto operator<=>(const Range&) const = default;  // NOLINT(modernize-use-nullptr)

  char32_t first;
  char32_t last;
};

// All code points but the surrogates.
inline const std::vector<Range> kEveryCharacter = {{0, kFirstSurrogate - 1},
                                                   {kLastSurrogate + 1, kLastCodePoint}};

// `text` must be valid UTF-8.
std::u32string CodePoints(const std::string& text);
void AppendUtf8(char32_t code_point, std::string& text);

// Constant, and cheap to copy. An accepting state can be reached from each of its states.
class Dfa {
 public:
  template <typename Key>
  using Moves = std::vector<std::pair<Range, Key>>;
  struct State {
    Moves<int32_t> moves;  // In order.
    bool accepting = false;
  };

  // The empty set.
  Dfa() : Dfa(std::vector<State>()) {}
  static const Dfa& Everything();
  static Dfa OneOf(std::vector<std::u32string> texts);
  static Dfa Union(std::span<const Dfa> sets);

  // Has a state for each key that can be reached from `start`. `visit(key, moves)` adds that
  // state's moves in order, and returns whether it accepts.
  template <typename Key, typename Visit>
  static Dfa Explore(const Key& start, Visit visit) {
    std::map<Key, int32_t> numbers = {{start, 0}};
    std::vector<const Key*> keys = {&numbers.begin()->first};
    std::vector<State> states;
    while (states.size() < keys.size()) {
      Moves<Key> moves;
      const bool accepting = visit(*keys[states.size()], moves);
      State& state = states.emplace_back(State{.accepting = accepting});
      for (auto& [range, key] : moves) {
        const auto [found, added] = numbers.try_emplace(std::move(key), keys.size());
        if (added) keys.push_back(&found->first);
        state.moves.emplace_back(range, found->second);
      }
    }
    return Dfa(std::move(states));
  }

  Dfa operator&(const Dfa& other) const;
  Dfa operator|(const Dfa& other) const;
  Dfa operator-(const Dfa& other) const;

  // The first is the start. The empty set has none.
  const std::vector<State>& states() const { return *states_; }
  bool empty() const { return states_->empty(); }
  // Where `symbol` leads from `state`, or -1. From -1 it is -1.
  int32_t After(int32_t state, char32_t symbol) const;
  // Whether `state` accepts, and stays as it is under every character.
  bool TakesAnything(int32_t state) const;
  bool Contains(const std::u32string& text) const;
  // Adds each symbol at which the moves of `state` change.
  void AddCuts(int32_t state, std::vector<char32_t>& cuts) const;

 private:
  // Drops the states that lead to no accepting one.
  explicit Dfa(std::vector<State> states);
  Dfa Combine(const Dfa& other, bool (*rule)(bool, bool)) const;

  std::shared_ptr<const std::vector<State>> states_;
};

// The ranges from each cut to the next, in order.
std::vector<Range> RangesBetween(std::vector<char32_t> cuts);

}  // namespace draftd::schema
