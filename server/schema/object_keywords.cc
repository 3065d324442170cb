// The keywords of an object's properties.
#include <algorithm>

#include "server/schema/keywords.h"

namespace draftd::schema {
namespace {

// The names that `properties` and `patternProperties` of `schema` surely cover.
Dfa NamesCoveredBy(const Json& schema, Reader& reader) {
  std::vector<std::u32string> names;
  std::vector<Dfa> sets;
  if (const auto table = schema.find("properties"); table != schema.end()) {
    for (const auto& entry : table->items()) names.push_back(CodePoints(entry.key()));
  }
  if (const auto table = schema.find("patternProperties"); table != schema.end()) {
    for (const auto& entry : table->items()) {
      // An exact reader has refused a pattern that it cannot read.
      sets.push_back(
          reader.Pattern(entry.key(), reader.loose() ? Matches::kPossibly : Matches::kSurely)
              .value_or(Dfa::Everything()));
    }
  }
  sets.push_back(Dfa::OneOf(std::move(names)));
  return Dfa::Union(sets);
}

}  // namespace

Shapes NarrowByProperties(Shape shape, const Use& use) {
  Shapes broken;
  for (const auto& [name, schema] : use.value.items()) {
    Shape::Property& property =
        use.negated ? broken.emplace_back(shape).Named(name) : shape.Listed(name);
    AddTerm(property.terms, use.TermOf(schema));
    property.required |= use.negated;
  }
  shape.is_record = true;
  return use.negated ? broken : Shapes{std::move(shape)};
}

Shapes NarrowByRequired(Shape shape, const Use& use) {
  Shapes broken;
  for (const Json& name : use.value) {
    if (!use.negated) {
      shape.Named(name).required = true;
    } else if (Shape without = shape; !without.Named(name).required) {
      AddTerm(broken.emplace_back(std::move(without)).Named(name).terms, Term::Impossible());
    }
  }
  return use.negated ? broken : Shapes{std::move(shape)};
}

Shapes NarrowByPatternProperties(Shape shape, const Use& use) {
  for (const auto& [pattern, schema] : use.value.items()) {
    const absl::StatusOr<Dfa>& names = use.reader.Pattern(pattern, Matches::kPossibly);
    if (!names.ok()) return use.Refuse(std::move(shape), names.status().message());
    const absl::Status surely = use.reader.Pattern(pattern, Matches::kSurely).status();
    if (!surely.ok()) return use.Refuse(std::move(shape), surely.message());
    shape.clauses.push_back({*names, {&schema}});
  }
  return {std::move(shape)};
}

// `additionalProperties` looks at its own schema, and `unevaluatedProperties` at those within too.
Shapes NarrowByOtherProperties(Shape shape, const Use& use) {
  Dfa others = Dfa::Everything() - NamesCoveredBy(use.schema, use.reader);
  if (use.keyword == "unevaluatedProperties") {
    if (use.Beside("additionalProperties")) return {std::move(shape)};
    for (const Json* within : std::span(shape.applied).subspan(use.first_applied + 1)) {
      if (within->contains("additionalProperties") || within->contains(use.keyword)) {
        return {std::move(shape)};
      }
      others = others - NamesCoveredBy(*within, use.reader);
    }
  }
  shape.clauses.push_back({others, {&use.value}});
  return {std::move(shape)};
}

Shapes NarrowByPropertyNames(Shape shape, const Use& use) {
  AddTerm(shape.names, {&use.value});
  return {std::move(shape)};
}

Shapes NarrowByDependencies(Shape shape, const Use& use) {
  // Each entry may double the alternatives.
  constexpr size_t kMaxEntries = 10;
  if (use.value.size() > kMaxEntries) return use.Refuse(std::move(shape), "it has over 10 entries");
  Shapes shapes = {shape};
  for (const auto& [name, needs] : use.value.items()) {
    if (needs.is_array() && !std::ranges::all_of(needs, &Json::is_string)) {
      return use.Malformed(std::move(shape), "its arrays must hold names");
    }
    Shapes next;
    for (Shape& with : shapes) {
      if (!with.Named(name).required) {
        AddTerm(next.emplace_back(with).Named(name).terms, Term::Impossible());
      }
      with.Named(name).required = true;
      if (needs.is_array()) {
        for (const Json& other : needs) with.Named(other).required = true;
        next.push_back(std::move(with));
      } else {
        Append(next, use.reader.Narrow(std::move(with), Term{&needs}));
      }
    }
    shapes = std::move(next);
  }
  for (Shape& narrowed : shapes) narrowed.is_record = shape.is_record;
  return shapes;
}

}  // namespace draftd::schema
