// An automaton while it is being built, when it may still have dead ends.
#pragma once

#include <vector>

#include "server/schema/automaton.h"

namespace draftd::schema {

struct Graph {
  static constexpr int32_t kMaxStates = 1 << 18;
  static constexpr size_t kMaxEdges = 1 << 20;

  // Only a state that ends a rule is given its limit. Finish works out the others.
  struct Node : Automaton::State {
    std::vector<Automaton::Edge> edges;
    std::vector<Automaton::Jump> jumps;
  };
  // The states from `begin` to `end` read the content of one string.
  struct String {
    int32_t begin;
    int32_t end;
  };

  int32_t Add(const Automaton::State& state = {}) {
    nodes.push_back({state});
    return size() - 1;
  }
  // Each returns `to`.
  int32_t Edge(int32_t from, Range symbols, int32_t to) {
    ++edge_count;
    return nodes[from].edges.emplace_back(Automaton::Edge{symbols, to}).target;
  }
  int32_t Edge(int32_t from, char32_t symbol, int32_t to) {
    return Edge(from, {symbol, symbol}, to);
  }
  int32_t Call(int32_t from, int32_t rule, int32_t to) {
    return nodes[from].jumps.emplace_back(Automaton::Jump{rule, to}).target;
  }
  int32_t Jump(int32_t from, int32_t to) { return Call(from, Automaton::kNone, to); }
  int32_t size() const { return static_cast<int32_t>(nodes.size()); }
  bool too_large() const { return size() > kMaxStates || edge_count > kMaxEdges; }

  // Cuts off the dead ends. The result is empty if no value is left.
  Automaton Finish() &&;

  std::vector<Node> nodes;
  std::vector<String> strings;
  size_t edge_count = 0;
};

}  // namespace draftd::schema
