#include "server/schema/graph.h"

#include <algorithm>
#include <queue>

namespace draftd::schema {
namespace {

// The greatest counter with which `state` may be entered. Below 0 it is a dead end.
int32_t EntryLimit(const Automaton::State& state) { return state.limit - state.weight; }

// Gives each state the greatest limit that one of its ways on allows.
void SpreadLimits(std::vector<Graph::Node>& nodes) {
  struct Way {
    int32_t from;
    Automaton::Jump jump;
  };
  // The ways that depend on each state: those that lead to it, and those that call it.
  std::vector<std::vector<Way>> ways(nodes.size());
  std::priority_queue<std::pair<int32_t, int32_t>> raised;
  for (int32_t from = 0; from < std::ssize(nodes); ++from) {
    for (const auto& edge : nodes[from].edges) {
      ways[edge.target].push_back({from, {Automaton::kNone, edge.target}});
    }
    for (const auto& jump : nodes[from].jumps) {
      ways[jump.target].push_back({from, jump});
      if (jump.rule != Automaton::kNone) ways[jump.rule].push_back({from, jump});
    }
    if (nodes[from].limit >= 0) raised.emplace(nodes[from].limit, from);
  }
  while (!raised.empty()) {
    const int32_t state = raised.top().second;
    raised.pop();
    for (const auto& [from, jump] : ways[state]) {
      const int32_t limit = EntryLimit(nodes[jump.target]);
      const bool open = jump.rule == Automaton::kNone || nodes[jump.rule].limit >= 0;
      if (open && limit > nodes[from].limit) raised.emplace(nodes[from].limit = limit, from);
    }
  }
}

void NoteLimitsOfString(std::span<Graph::Node> nodes) {
  int32_t least = INT32_MAX;
  int32_t greatest = 0;
  for (const Graph::Node& node : nodes) {
    least = std::min(least, node.limit);
    greatest = std::max(greatest, node.limit);
  }
  for (Graph::Node& node : nodes) {
    node.least_limit = node.takes_any_text ? greatest : least;
    node.greatest_limit = greatest;
  }
}

std::bitset<128> FirstBytes(Range symbols, bool in_string) {
  std::bitset<128> bytes;
  if (symbols.first == kQuote) return bytes.set('"');
  const size_t first = std::min<size_t>(symbols.first, 127);
  const size_t last = std::min<size_t>(symbols.last, 127);
  bytes = ~bytes >> (127 - (last - first)) << first;
  return in_string ? bytes.set('\\') : bytes;
}

}  // namespace

Automaton Graph::Finish() && {
  SpreadLimits(nodes);
  if (nodes[Automaton::kRoot].limit < 0) return {};
  for (const auto& [begin, end] : strings) {
    NoteLimitsOfString(std::span(nodes).subspan(begin, end - begin));
  }
  Add();
  Automaton automaton;
  const auto live = [&](int32_t state) {
    return state == Automaton::kNone || EntryLimit(nodes[state]) >= 0;
  };
  for (Node& node : nodes) {
    node.first_edge = static_cast<int32_t>(automaton.edges.size());
    node.first_jump = static_cast<int32_t>(automaton.jumps.size());
    for (const auto& edge : node.edges)
      node.first_bytes |= FirstBytes(edge.symbols, node.in_string);
    automaton.states.push_back(node);
    std::ranges::sort(node.edges, {}, &Automaton::Edge::symbols);
    std::ranges::copy_if(node.edges, std::back_inserter(automaton.edges),
                         [&](const auto& edge) { return live(edge.target); });
    std::ranges::copy_if(node.jumps, std::back_inserter(automaton.jumps),
                         [&](const auto& jump) { return live(jump.rule) && live(jump.target); });
  }
  return automaton;
}

}  // namespace draftd::schema
