#include "server/schema/shape.h"

#include <algorithm>

#include "server/schema/numbers.h"

namespace draftd::schema {

Term Term::Impossible() {
  static const Json no = false;
  return {&no};
}

void AddTerm(Terms& terms, const Term& term) {
  const bool always = term.test == Term::kValid &&
                      (*term.json == true || (term.json->is_object() && term.json->empty()));
  if (!always && std::ranges::count(terms, term) == 0) terms.push_back(term);
}

Shape::Shape(Kind kind)
    : kind(kind), texts(kind == Kind::kNumber ? AnyNumber() : Dfa::Everything()) {}

Terms& Shape::Item(size_t index) {
  if (index >= items.size()) items.resize(index + 1, rest);
  return items[index];
}

Shape::Property& Shape::Named(const std::string& name) {
  const auto found = std::ranges::find(properties, name, &Property::name);
  return found == properties.end() ? properties.emplace_back(Property{name}) : *found;
}

Shape::Property& Shape::Listed(const std::string& name) {
  Property* const property = &Named(name);
  Property* const place = properties.data() + listed;
  if (property < place) return *property;
  std::rotate(place, property, property + 1);
  ++listed;
  return *place;
}

Terms Shape::PropertyTerms(const Property& property) const {
  Terms terms = property.terms;
  for (const Clause& clause : clauses) {
    if (clause.names.Contains(CodePoints(property.name))) AddTerm(terms, clause.term);
  }
  return terms;
}

int32_t Shape::RequiredCount() const {
  return static_cast<int32_t>(std::ranges::count(properties, true, &Property::required));
}

void Append(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

}  // namespace draftd::schema
