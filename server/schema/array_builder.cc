// The states of an array.
#include <algorithm>

#include "server/schema/builder.h"

namespace draftd::schema {
namespace {

// How far an array has come. Each number stops where a greater one would make no difference.
struct ArrayProgress {
  auto operator<=>(const ArrayProgress&) const = default;  // NOLINT(modernize-use-nullptr)

  int32_t index = 0;
  std::vector<int32_t> tallies;
};

bool MayEnd(const Shape& shape, const ArrayProgress& progress) {
  for (size_t i = 0; i < shape.tallies.size(); ++i) {
    if (progress.tallies[i] < shape.tallies[i].min) return false;
  }
  return progress.index >= shape.min;
}

// The terms of the next item and the tallies after it, for each set of tallies that it may count
// in.
std::vector<std::pair<Terms, ArrayProgress>> WaysOfItem(const Shape& shape,
                                                        const ArrayProgress& at) {
  std::vector<std::pair<Terms, ArrayProgress>> ways = {{shape.ItemTerms(at.index), at}};
  for (size_t i = 0; i < shape.tallies.size(); ++i) {
    const Shape::Tally& tally = shape.tallies[i];
    if (at.index < tally.first) continue;
    const bool limited = tally.max < kUnlimited;
    for (size_t way = ways.size(); way-- > 0;) {
      if (at.tallies[i] < (limited ? tally.max : tally.min)) {
        auto counted = ways[way];
        AddTerm(counted.first, tally.term);
        ++counted.second.tallies[i];
        ways.push_back(std::move(counted));
      }
      if (limited) AddTerm(ways[way].first, tally.term.Negated());
    }
  }
  return ways;
}

}  // namespace

void AddArray(Builder& builder, const Shape& shape, int32_t start, int32_t end) {
  Graph& graph = builder.graph;
  // From this index on, all items are alike.
  int32_t alike = std::max(shape.min, static_cast<int32_t>(shape.items.size()));
  for (const Shape::Tally& tally : shape.tallies) alike = std::max(alike, tally.first);
  const int32_t most =
      shape.is_tuple && shape.tallies.empty() ? std::min(alike, shape.max) : shape.max;
  StatesByKey<ArrayProgress> before_item(graph, {.weight = Weight(shape)});
  StatesByKey<ArrayProgress> after_item(graph);

  const ArrayProgress none = {0, std::vector<int32_t>(shape.tallies.size())};
  const int32_t opened = builder.Open(start, '[');
  if (MayEnd(shape, none)) graph.Edge(opened, ']', end);
  if (most > 0) graph.Jump(opened, before_item[none]);
  while (const auto item = before_item.Next()) {
    for (auto& [terms, progress] : WaysOfItem(shape, item->first)) {
      progress.index = std::min(progress.index + 1, alike);
      graph.Call(item->second, builder.rules[terms], after_item[progress]);
    }
    while (const auto done = after_item.Next()) {
      const auto& [progress, from] = *done;
      if (MayEnd(shape, progress)) graph.Edge(from, ']', end);
      const int32_t separated = builder.Separator(from, ',');
      if (progress.index < most) graph.Jump(separated, before_item[progress]);
    }
  }
}

}  // namespace draftd::schema
