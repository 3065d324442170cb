// The keywords that apply other schemas to the same value.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/schema/keywords.h"

namespace draftd::schema {
namespace {

// Makes an object differ from `both`, which is what it shares with another branch, by one key.
// That keeps one alternative, where the branch's negation would make one for each of its keywords.
bool TellApartByKey(Shape& shape, const Shape& both, Reader& reader) {
  const auto own = [&](const std::string& name) {
    const auto found = std::ranges::find(shape.properties, name, &Shape::Property::name);
    return found == shape.properties.end() ? nullptr : &*found;
  };
  for (const Shape::Property& property : both.properties) {
    Shape::Property* const tag = own(property.name);
    const auto is_constant = [](const Term& term) {
      return term.json->contains("const") || term.json->contains("enum");
    };
    // A tag with a default is not required, but without it the object would fit both branches.
    if (tag != nullptr && std::ranges::any_of(tag->terms, is_constant) &&
        reader.IsImpossible(property.terms) && !reader.IsImpossible(shape.PropertyTerms(*tag))) {
      return tag->required = true;
    }
  }
  for (const Shape::Property& property : both.properties) {
    if (!shape.is_record || !property.required || own(property.name) != nullptr) continue;
    AddTerm(shape.Named(property.name).terms, Term::Impossible());
    return true;
  }
  return false;
}

Shapes WithoutBranch(Shape shape, const Json& branch, Reader& reader) {
  for (const Shape& both : reader.Overlap(shape, branch)) {
    if (TellApartByKey(shape, both, reader)) continue;
    return reader.Narrow(std::move(shape), Term{&branch, Term::kInvalid});
  }
  return {std::move(shape)};
}

// The values that fit no branch, or two.
Shapes BreakOneOf(const Shape& shape, const Use& use) {
  Terms none;
  Shapes shapes;
  for (const Json& branch : use.value) {
    for (const Term& earlier : none) {
      Append(shapes, use.reader.Narrow(shape, Terms{earlier.Negated(), {&branch}}));
    }
    none.push_back({&branch, Term::kInvalid});
  }
  Append(shapes, use.reader.Narrow(shape, none));
  return shapes;
}

}  // namespace

Shapes NarrowByReference(Shape shape, const Use& use) {
  const Json* const target = use.reader.document().Resolve(use.schema, use.value);
  if (target != nullptr) return use.reader.Narrow(std::move(shape), use.TermOf(*target));
  return use.Refuse(std::move(shape),
                    absl::StrCat(use.value.get<std::string>(), " is not in this schema"));
}

Shapes NarrowByAllOrAny(Shape shape, const Use& use) {
  Terms terms;
  for (const Json& schema : use.value) terms.push_back(use.TermOf(schema));
  if ((use.keyword == "allOf") != use.negated) return use.reader.Narrow(std::move(shape), terms);
  Shapes shapes;
  for (const Term& term : terms) Append(shapes, use.reader.Narrow(shape, term));
  return shapes;
}

Shapes NarrowByOneOf(Shape shape, const Use& use) {
  // Branches that overlap in many ways would take for ever.
  constexpr size_t kMaxParts = 256;
  if (use.negated) return BreakOneOf(shape, use);
  Shapes all;
  for (const Json& branch : use.value) {
    Shapes shapes = use.reader.Narrow(shape, Term{&branch});
    const size_t most = kMaxParts * shapes.size();
    for (const Json& other : use.value) {
      if (&other == &branch || use.reader.loose()) continue;
      Shapes apart;
      for (Shape& next : shapes) Append(apart, WithoutBranch(std::move(next), other, use.reader));
      if (apart.size() > most)
        return use.Refuse(std::move(shape), "no key tells its branches apart");
      shapes = std::move(apart);
    }
    Append(all, std::move(shapes));
  }
  return all;
}

Shapes NarrowByNot(Shape shape, const Use& use) {
  return use.reader.Narrow(std::move(shape), use.TermOf(use.value).Negated());
}

Shapes NarrowByCondition(Shape shape, const Use& use) {
  if (!use.Beside("then") && !use.Beside("else")) return KeptIf(!use.negated, std::move(shape));
  Shapes all;
  for (const auto& [test, keyword] : {std::pair(Term::kValid, "then"), {Term::kInvalid, "else"}}) {
    const Json* const consequence = use.Beside(keyword);
    if (consequence == nullptr && use.negated) continue;
    Shapes shapes = use.reader.Narrow(shape, Term{&use.value, test});
    if (consequence) shapes = use.reader.Narrow(std::move(shapes), use.TermOf(*consequence));
    Append(all, std::move(shapes));
  }
  // The properties that a condition speaks of are not a list of all that there are.
  for (Shape& narrowed : all) narrowed.is_record = shape.is_record;
  return all;
}

}  // namespace draftd::schema
