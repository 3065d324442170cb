// A grammar as a finite automaton over bytes. Most schemas of tools nest to a fixed depth, so they
// have one, and it checks a token or gives a mask many times faster than the parser does.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "server/grammar/mask_table.h"

namespace draftd::grammar {

class Parser;

struct ByteTable {
  using State = uint16_t;
  // Where an illegal byte leads, and stays.
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;

  // Visits every state that the parser can reach from where it is. The table is empty if there are
  // too many, as there are if the grammar is recursive.
  static ByteTable Build(Parser& parser);

  bool empty() const { return next.empty(); }
  State After(State state, uint8_t byte) const { return next[state * class_count + classes[byte]]; }
  State After(State state, absl::string_view text) const {
    for (const char byte : text) state = After(state, static_cast<uint8_t>(byte));
    return state;
  }
  size_t bytes() const {
    return next.size() * sizeof(State) + forced_bytes.size() * sizeof(forced_bytes[0]) +
           masks.bytes();
  }

  // Bytes that every state treats alike share a class.
  std::vector<uint8_t> classes;
  size_t class_count = 0;
  std::vector<State> next;  // For each state and class.
  // For each state.
  std::vector<std::optional<uint8_t>> forced_bytes;
  MaskTable masks;
};

}  // namespace draftd::grammar
