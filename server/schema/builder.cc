#include "server/schema/builder.h"

#include <algorithm>

namespace draftd::schema {
namespace {

void AddNumber(Graph& graph, const Shape& shape, int32_t start, int32_t end) {
  const int32_t first = graph.Jump(start, graph.size());
  for (const Dfa::State& state : shape.texts.states()) {
    const int32_t from = graph.Add();
    for (const auto& [symbols, target] : state.moves) graph.Edge(from, symbols, first + target);
    if (state.accepting) graph.Jump(from, end);
  }
}

void AddString(Graph& graph, const Shape& shape, int32_t start, int32_t end) {
  // A state of the texts, and the characters so far, as far as the least that there must be.
  StatesByKey<std::pair<int32_t, int32_t>> states(graph,
                                                  {.weight = Weight(shape), .in_string = true});
  const int32_t first = graph.Edge(start, kQuote, states[{0, 0}]);
  graph.nodes[end].limit += Weight(shape);  // The opening quote is counted too.
  while (const auto next = states.Next()) {
    const auto [state, count] = next->first;
    const int32_t from = next->second;
    graph.nodes[from].takes_any_text = shape.texts.TakesAnything(state);
    for (const auto& [symbols, target] : shape.texts.states()[state].moves) {
      graph.Edge(from, symbols, states[{target, std::min(count + 1, shape.min)}]);
    }
    if (shape.texts.states()[state].accepting && count == shape.min) graph.Edge(from, kQuote, end);
  }
  graph.strings.push_back({first, graph.size()});
}

// Returns `state`.
int32_t AllowBlanks(Builder& builder, int32_t state) {
  if (builder.whitespace != Whitespace::kAny) return state;
  for (const Range& blank : {Range{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}) {
    builder.graph.Edge(state, blank, state);
  }
  return state;
}

}  // namespace

void Builder::Add(const Shape& shape, int32_t rule) {
  status.Update(shape.refusal);
  if (!status.ok() || graph.too_large()) return;
  const int32_t start = graph.Jump(rule, graph.Add());
  const int32_t end = graph.Add({.ends = rule, .limit = shape.max});
  if (shape.kind == Kind::kNull) graph.Jump(Spell(start, U"null"), end);
  if (shape.kind == Kind::kTrue) graph.Jump(Spell(start, U"true"), end);
  if (shape.kind == Kind::kFalse) graph.Jump(Spell(start, U"false"), end);
  if (shape.kind == Kind::kNumber) AddNumber(graph, shape, start, end);
  if (shape.kind == Kind::kString) AddString(graph, shape, start, end);
  if (shape.kind == Kind::kArray) AddArray(*this, shape, start, end);
  if (shape.kind == Kind::kObject) AddObject(*this, shape, start, end);
}

int32_t Builder::Spell(int32_t from, const std::u32string& symbols, const Automaton::State& like) {
  for (const char32_t symbol : symbols) from = graph.Edge(from, symbol, graph.Add(like));
  return from;
}

int32_t Builder::Open(int32_t from, char32_t bracket) {
  return AllowBlanks(*this, Spell(from, {bracket}));
}

int32_t Builder::Separator(int32_t from, char32_t symbol) {
  const int32_t after = Open(AllowBlanks(*this, from), symbol);
  return whitespace == Whitespace::kSpaces ? Spell(after, U" ") : after;
}

}  // namespace draftd::schema
