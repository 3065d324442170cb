// Follows a text through a schema's automaton, a byte at a time. It is Earley's algorithm, so the
// branches of a union share the parse of a value that they have in common.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/strings/string_view.h"
#include "server/grammar/json_lexer.h"
#include "server/schema/automaton.h"

namespace draftd::grammar {

// It keeps a row for each byte, so it can go back to any. Not thread-safe.
class SchemaParser {
 public:
  // One way of reading the text so far.
  struct Item {
    auto operator<=>(const Item&) const = default;  // NOLINT(modernize-use-nullptr)

    int32_t state;
    int32_t counter;
    int32_t origin;  // The row in which its rule was called.
  };
  static constexpr int32_t kOutermost = -1;

  // The automaton must outlive this.
  explicit SchemaParser(const schema::Automaton& automaton);

  // Each is false, with no change, if the text cannot go on so.
  bool Push(uint8_t byte);
  bool Push(absl::string_view text);
  // A quick test that a byte must pass to be pushed, as most do not.
  bool MayPush(uint8_t byte) const { return rows_.back().next_bytes[std::min<uint8_t>(byte, 127)]; }
  // Adds a row that has only `items`, between two characters of a string.
  void PushOnly(std::span<const Item> items);
  void Rewind(int32_t rows) {
    if (rows == this->rows()) return;
    items_.resize(rows_[rows].first_item);
    calls_.resize(rows_[rows].first_call);
    rows_.resize(rows);
  }
  int32_t rows() const { return static_cast<int32_t>(rows_.size()); }

  // Those that wait for a symbol.
  std::span<const Item> items() const { return std::span(items_).subspan(rows_.back().first_item); }
  bool complete() const { return rows_.back().complete; }
  bool between_characters() const { return rows_.back().lexer.between_characters(); }
  // The symbol that must come next, if there is no other way on.
  std::optional<char32_t> ForcedSymbol() const;

  // How many items all calls so far have looked at.
  int64_t work() const { return work_; }
  size_t bytes() const;

 private:
  // An item that goes on when `rule` has been read.
  struct Call {
    int32_t rule;
    Item then;
  };
  // Its items and its calls end where those of the next row begin.
  struct Row {
    int32_t first_item;
    int32_t first_call;
    JsonLexer lexer;
    bool complete = false;
    bool after_blank = false;     // Outside a string.
    std::bitset<128> next_bytes;  // As in Automaton::State.
  };

  bool MayEnter(int32_t state, int32_t counter) const {
    return counter <= automaton_.states[state].limit - automaton_.states[state].weight;
  }
  // The first edge that has one of `symbols`, and that the item may take; or null.
  const schema::Automaton::Edge* FindEdge(const Item& item, schema::Range symbols,
                                          bool escaped) const;
  void RepeatRow();
  // Adds to the last row the item after it has entered its state, and all that follows from that.
  void Enter(Item item);
  void Predict(int32_t rule, const Item& then);
  void Complete(int32_t rule, int32_t origin);

  const schema::Automaton& automaton_;
  std::vector<Row> rows_;
  std::vector<Item> items_;
  std::vector<Call> calls_;
  // For the row that is being made.
  std::vector<Item> entering_;
  std::vector<std::pair<int32_t, int32_t>> completed_;  // Rules, each with its origin.
  int64_t work_ = 0;
};

}  // namespace draftd::grammar
