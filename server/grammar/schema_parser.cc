#include "server/grammar/schema_parser.h"

#include <algorithm>

namespace draftd::grammar {

using schema::Automaton;

SchemaParser::SchemaParser(const Automaton& automaton) : automaton_(automaton), rows_{{0, 0}} {
  Enter({Automaton::kRoot, 0, kOutermost});
}

// A character that is named alone has one spelling, which makes keys and constants forced text.
const Automaton::Edge* SchemaParser::FindEdge(const Item& item, schema::Range symbols,
                                              bool escaped) const {
  if (symbols.first > symbols.last) return nullptr;
  const std::span<const Automaton::Edge> edges = automaton_.EdgesOf(item.state);
  auto edge = std::ranges::lower_bound(edges, symbols.first, {},
                                       [](const Automaton::Edge& it) { return it.symbols.last; });
  for (; edge != edges.end() && edge->symbols.first <= symbols.last; ++edge) {
    const auto [first, last] = edge->symbols;
    const bool spelling_fits = !escaped || first < last || schema::NeedsEscape(first);
    if (spelling_fits && MayEnter(edge->target, item.counter)) return &*edge;
  }
  return nullptr;
}

bool SchemaParser::Push(uint8_t byte) {
  if (!MayPush(byte)) return false;
  // Hundreds of tokens are runs of blanks, of which only the first changes anything.
  if (byte <= ' ' && rows_.back().after_blank) return RepeatRow(), true;
  JsonLexer lexer = rows_.back().lexer;
  const JsonLexer::Result result = lexer.Take(byte);
  if (result == JsonLexer::kIllegal) return false;
  const size_t begin = rows_.back().first_item;
  const size_t end = items_.size();
  work_ += static_cast<int64_t>(end - begin);
  rows_.push_back({static_cast<int32_t>(end), static_cast<int32_t>(calls_.size()), lexer});
  rows_.back().after_blank = byte <= ' ' && !lexer.between_characters();
  completed_.clear();
  for (size_t i = begin; i < end; ++i) {
    const Item item = items_[i];
    if (result == JsonLexer::kSymbol) {
      const Automaton::Edge* edge =
          FindEdge(item, {lexer.symbol(), lexer.symbol()}, lexer.escaped());
      if (edge != nullptr) Enter({edge->target, item.counter, item.origin});
    } else if (const auto ranges = lexer.Candidates(); FindEdge(item, ranges[0], lexer.escaped()) ||
                                                       FindEdge(item, ranges[1], lexer.escaped())) {
      items_.push_back(item);
      rows_.back().next_bytes.set();
    }
  }
  if (items_.size() > end + 1) {
    std::sort(items_.begin() + end, items_.end());
    items_.erase(std::unique(items_.begin() + end, items_.end()), items_.end());
  }
  if (items_.size() > end || complete()) return true;
  Rewind(rows() - 1);
  return false;
}

bool SchemaParser::Push(absl::string_view text) {
  const int32_t before = rows();
  if (std::ranges::all_of(text, [&](char byte) { return Push(static_cast<uint8_t>(byte)); }))
    return true;
  Rewind(before);
  return false;
}

void SchemaParser::RepeatRow() {
  Row row = rows_.back();
  const int32_t first = std::exchange(row.first_item, static_cast<int32_t>(items_.size()));
  row.first_call = static_cast<int32_t>(calls_.size());
  for (int32_t i = first; i < row.first_item; ++i) items_.push_back(items_[i]);
  work_ += row.first_item - first;
  rows_.push_back(row);
}

void SchemaParser::PushOnly(std::span<const Item> items) {
  rows_.push_back({static_cast<int32_t>(items_.size()), static_cast<int32_t>(calls_.size()),
                   JsonLexer::InString()});
  items_.insert(items_.end(), items.begin(), items.end());
  for (const Item& item : items)
    rows_.back().next_bytes |= automaton_.states[item.state].first_bytes;
}

void SchemaParser::Enter(Item item) {
  for (;; item = entering_.back(), entering_.pop_back()) {
    const Automaton::State& state = automaton_.states[item.state];
    item.counter += state.weight;
    if (state.first_bytes.any()) items_.push_back(item);
    rows_.back().next_bytes |= state.first_bytes;
    for (const auto& [rule, target] : automaton_.JumpsOf(item.state)) {
      ++work_;
      if (!MayEnter(target, item.counter)) continue;
      const Item next = {target, item.counter, item.origin};
      rule == Automaton::kNone ? entering_.push_back(next) : Predict(rule, next);
    }
    if (state.ends != Automaton::kNone) Complete(state.ends, item.origin);
    if (entering_.empty()) return;
  }
}

void SchemaParser::Predict(int32_t rule, const Item& then) {
  const auto calls = std::span(calls_).subspan(rows_.back().first_call);
  work_ += std::ssize(calls) / 8;
  if (std::ranges::find(calls, rule, &Call::rule) == calls.end())
    entering_.push_back({rule, 0, rows() - 1});
  calls_.push_back({rule, then});
}

// No value is empty, so `origin` is an earlier row, whose calls are all known.
void SchemaParser::Complete(int32_t rule, int32_t origin) {
  rows_.back().complete |= origin == kOutermost;
  if (origin == kOutermost || std::ranges::count(completed_, std::pair(rule, origin)) > 0) return;
  completed_.emplace_back(rule, origin);
  work_ += (rows_[origin + 1].first_call - rows_[origin].first_call + std::ssize(completed_)) / 8;
  for (int32_t i = rows_[origin].first_call; i < rows_[origin + 1].first_call; ++i) {
    if (calls_[i].rule == rule) entering_.push_back(calls_[i].then);
  }
}

std::optional<char32_t> SchemaParser::ForcedSymbol() const {
  if (complete() || rows_.back().lexer.unfinished()) return std::nullopt;
  std::optional<char32_t> only;
  for (const Item& item : items()) {
    for (const auto& [symbols, target] : automaton_.EdgesOf(item.state)) {
      if (!MayEnter(target, item.counter)) continue;
      if (symbols.last != only.value_or(symbols.first) || symbols.first != symbols.last)
        return std::nullopt;
      only = symbols.first;
    }
  }
  return only;
}

size_t SchemaParser::bytes() const {
  return rows_.capacity() * sizeof(Row) + calls_.capacity() * sizeof(Call) +
         (items_.capacity() + entering_.capacity() + completed_.capacity()) * sizeof(Item);
}

}  // namespace draftd::grammar
