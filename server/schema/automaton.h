// A compiled schema: an automaton over the symbols of JSON, whose rules may call each other.
//
// A rule reads one value. It has a counter, which starts at 0, so that `maxLength` and `maxItems`
// take no states. Whatever has been read can be finished: no state is a dead end.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "server/schema/dfa.h"

namespace draftd::schema {

// A symbol is a byte outside a string, a code point inside one, or this at either end of one.
inline constexpr char32_t kQuote = kLastCodePoint + 1;

// Whether a string must write it with a backslash.
constexpr bool NeedsEscape(char32_t symbol) {
  return symbol < ' ' || symbol == '"' || symbol == '\\';
}

struct Automaton {
  // The rule of the whole value. A rule is named by its first state.
  static constexpr int32_t kRoot = 0;
  static constexpr int32_t kNone = -1;

  struct Edge {
    Range symbols;
    int32_t target;
  };
  // It leads to `target` over a value of `rule`, or with kNone over nothing.
  struct Jump {
    int32_t rule;
    int32_t target;
  };
  struct State {
    int32_t first_edge = 0;
    int32_t first_jump = 0;
    int32_t ends = kNone;  // The rule that is complete here.
    // Entering the state adds `weight` to the counter, which must then be at most `limit`.
    int32_t weight = 0;
    int32_t limit = -1;
    // In a string: the least and the greatest limit of any state that its characters lead to.
    int32_t least_limit = 0;
    int32_t greatest_limit = 0;
    // The bytes that the symbols of its edges may begin with. The last stands for all above it.
    std::bitset<128> first_bytes;
    bool in_string = false;
    bool takes_any_text = false;  // As far as greatest_limit.
  };

  bool empty() const { return states.empty(); }
  // In order, and no two overlap.
  std::span<const Edge> EdgesOf(int32_t state) const {
    return {edges.data() + states[state].first_edge, edges.data() + states[state + 1].first_edge};
  }
  std::span<const Jump> JumpsOf(int32_t state) const {
    return {jumps.data() + states[state].first_jump, jumps.data() + states[state + 1].first_jump};
  }
  // Whether a good part of a vocabulary may come next, as after a run of letters.
  bool IsWide(int32_t state) const {
    return std::ranges::any_of(EdgesOf(state), [](const Edge& edge) {
      return edge.symbols.last - edge.symbols.first > 12;
    });
  }
  size_t bytes() const {
    return states.size() * sizeof(State) + edges.size() * sizeof(Edge) +
           jumps.size() * sizeof(Jump);
  }

  std::vector<State> states;  // The last only marks the end of the others' edges and jumps.
  std::vector<Edge> edges;
  std::vector<Jump> jumps;
};

}  // namespace draftd::schema
