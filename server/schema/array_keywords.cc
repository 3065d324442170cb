// The keywords of an array's items.
#include <algorithm>

#include "server/schema/keywords.h"

namespace draftd::schema {
namespace {

// Before draft 2020-12 `items` could be the array, and `additionalItems` was for the rest.
int32_t PrefixLength(const Json& schema) {
  for (const char* keyword : {"items", "prefixItems"}) {
    const auto found = schema.find(keyword);
    if (found != schema.end() && found->is_array()) return static_cast<int32_t>(found->size());
  }
  return 0;
}

Shapes WithTally(Shape shape, const Shape::Tally& tally, const Use& use) {
  // An item is read once for each set of tallies that it may count in.
  constexpr size_t kMaxTallies = 4;
  if (tally.min > tally.max) return {};
  if (shape.tallies.size() == kMaxTallies) {
    return use.Refuse(std::move(shape), "too many kinds of item would have to be counted");
  }
  if (tally.min > 0 || tally.max < kUnlimited) shape.tallies.push_back(tally);
  return {std::move(shape)};
}

// Every item from `first` on obeys `schema`.
Shapes WithRest(Shape shape, int32_t first, const Json& schema, const Use& use) {
  if (use.negated) return WithTally(std::move(shape), {use.TermOf(schema), first}, use);
  shape.is_tuple = false;
  shape.Item(first);
  for (Terms& terms : std::span(shape.items).subspan(first)) AddTerm(terms, {&schema});
  AddTerm(shape.rest, {&schema});
  if (shape.items.back() == shape.rest) shape.items.pop_back();
  return {std::move(shape)};
}

}  // namespace

Shapes NarrowByPrefix(Shape shape, const Use& use) {
  Shapes broken;
  for (int32_t i = 0; i < std::ssize(use.value); ++i) {
    Shape& changed = use.negated ? broken.emplace_back(shape) : shape;
    AddTerm(changed.Item(i), use.TermOf(use.value[i]));
    if (use.negated) changed.min = std::max(changed.min, i + 1);
  }
  shape.is_tuple = shape.rest.empty();
  return use.negated ? broken : Shapes{std::move(shape)};
}

Shapes NarrowByItems(Shape shape, const Use& use) {
  const int32_t first = PrefixLength(use.schema);
  if (!use.value.is_array()) return WithRest(std::move(shape), first, use.value, use);
  Shapes shapes = NarrowByPrefix(shape, use);
  if (const Json* const rest = use.Beside("additionalItems")) {
    if (!use.negated) return WithRest(std::move(shapes[0]), first, *rest, use);
    Append(shapes, WithRest(std::move(shape), first, *rest, use));
  }
  return shapes;
}

Shapes NarrowByContains(Shape shape, const Use& use) {
  const auto count = [&](const char* keyword, int32_t otherwise) {
    return use.Beside(keyword) ? CountIn(*use.Beside(keyword)) : otherwise;
  };
  const std::optional<int32_t> min = count("minContains", 1);
  const std::optional<int32_t> max = count("maxContains", kUnlimited);
  if (!min || !max) {
    return use.Malformed(std::move(shape), "minContains and maxContains must be counts");
  }
  const Term term = {&use.value};
  if (!use.negated) return WithTally(std::move(shape), {term, 0, *min, *max}, use);
  Shapes shapes = WithTally(shape, {term, 0, 0, *min - 1}, use);
  if (*max < kUnlimited) Append(shapes, WithTally(std::move(shape), {term, 0, *max + 1}, use));
  return shapes;
}

Shapes NarrowByUnique(Shape shape, const Use& use) {
  if (use.value == false || shape.max < 2) return {std::move(shape)};
  return use.Refuse(std::move(shape), "no grammar can compare items with each other");
}

Shapes NarrowByUnevaluatedItems(Shape shape, const Use& use) {
  int32_t first = 0;
  for (const Json* schema : std::span(shape.applied).subspan(use.first_applied)) {
    const auto items = schema->find("items");
    if ((items != schema->end() && !items->is_array()) ||
        (schema != &use.schema && schema->contains(use.keyword))) {
      return {std::move(shape)};
    }
    first = std::max(first, PrefixLength(*schema));
  }
  return WithRest(std::move(shape), first, use.value, use);
}

}  // namespace draftd::schema
