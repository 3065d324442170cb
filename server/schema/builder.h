// Builds the states for a schema's shapes. Arrays and objects have a file each.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "server/core/grammar_spec.h"
#include "server/schema/graph.h"
#include "server/schema/reader.h"

namespace draftd::schema {

// Gives each key a state, and hands out the keys whose states are still to be filled in.
template <typename Key>
class StatesByKey {
 public:
  explicit StatesByKey(Graph& graph, const Automaton::State& like = {})
      : graph_(graph), like_(like) {}

  int32_t operator[](const Key& key) {
    const auto [found, added] = states_.try_emplace(key, graph_.size());
    if (added) waiting_.emplace_back(key, graph_.Add(like_));
    return found->second;
  }
  // It stops early when the graph is too large.
  std::optional<std::pair<Key, int32_t>> Next() {
    if (waiting_.empty() || graph_.too_large()) return std::nullopt;
    auto next = std::move(waiting_.front());
    waiting_.pop_front();
    return next;
  }

 private:
  Graph& graph_;
  const Automaton::State like_;
  std::map<Key, int32_t> states_;
  std::deque<std::pair<Key, int32_t>> waiting_;
};

// What each character, item or property adds to the counter.
inline int32_t Weight(const Shape& shape) { return shape.max < kUnlimited ? 1 : 0; }

struct Builder {
  Builder(const Document& document, Whitespace whitespace)
      : reader(document), whitespace(whitespace) {}

  // Makes `shape` one of the values of `rule`, or puts its refusal in `status`.
  void Add(const Shape& shape, int32_t rule);

  // Each adds states after `from`, and returns the last of them.
  int32_t Spell(int32_t from, const std::u32string& symbols, const Automaton::State& like = {});
  int32_t Open(int32_t from, char32_t bracket);
  int32_t Separator(int32_t from, char32_t symbol);

  Reader reader;
  const Whitespace whitespace;
  Graph graph;
  StatesByKey<Terms> rules{graph};
  absl::Status status;
};

// Each adds the ways from `start` to `end`.
void AddArray(Builder& builder, const Shape& shape, int32_t start, int32_t end);
void AddObject(Builder& builder, const Shape& shape, int32_t start, int32_t end);

}  // namespace draftd::schema
