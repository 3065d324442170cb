#include "server/schema/reader.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/schema/keywords.h"

namespace draftd::schema {
namespace {

// Of one value.
constexpr size_t kMaxShapes = 4096;
constexpr size_t kMaxReferences = 256;
// How far into objects and arrays a proof that two schemas differ looks.
constexpr int kMaxProofDepth = 3;

// One shape with a refusal stands for too many.
bool Limit(Shapes& shapes, const Use& use) {
  if (shapes.size() <= kMaxShapes) return false;
  shapes = use.Refuse(Shape(shapes[0].kind),
                      absl::StrCat("it makes more than ", kMaxShapes, " alternatives"));
  return true;
}

}  // namespace

Reader::Reader(const Document& document, Mode mode)
    : document_(document),
      loose_(mode == kExact ? std::make_unique<Reader>(document, kLoose) : nullptr) {}

Shapes Reader::Narrow(Shape shape, const Term& term) {
  const Json& schema = *term.json;
  if (term.test == Term::kEqual) return NarrowToValues(std::move(shape), {&schema, 1});
  const bool valid = term.test == Term::kValid;
  if (schema.is_boolean()) return KeptIf(schema == valid, std::move(shape));
  const bool endless = std::ranges::count(reading_, term) > 0 || reading_.size() > kMaxReferences;
  if (!schema.is_object() || endless) {
    shape.refusal.Update(absl::InvalidArgumentError(absl::StrCat(
        "the schema at ", document_.PlaceOf(schema), " is not valid: ",
        endless ? "its $ref leads back to it" : "it must be an object, true or false")));
    return {std::move(shape)};
  }
  reading_.push_back(term);
  Shapes shapes = valid ? Obey(std::move(shape), schema) : Break(shape, schema);
  reading_.pop_back();
  return shapes;
}

Shapes Reader::Narrow(Shape shape, const Terms& terms) {
  Shapes shapes = {std::move(shape)};
  for (const Term& term : terms) shapes = Narrow(std::move(shapes), term);
  return shapes;
}

Shapes Reader::Narrow(Shapes shapes, const Term& term) {
  Shapes narrowed;
  for (Shape& shape : shapes) {
    Append(narrowed, Narrow(std::move(shape), term));
    if (narrowed.size() <= kMaxShapes) continue;
    narrowed.assign(1, Shape(narrowed[0].kind));
    narrowed[0].refusal = absl::InvalidArgumentError(
        absl::StrCat("the schema at ", document_.PlaceOf(*term.json),
                     " cannot be enforced: it makes more than ", kMaxShapes, " alternatives"));
    break;
  }
  return narrowed;
}

Shapes Reader::Obey(Shape shape, const Json& schema) {
  const std::vector<Use> uses = UsesIn(*this, schema, /*negated=*/false, shape.applied.size());
  shape.applied.push_back(&schema);
  Shapes shapes = {std::move(shape)};
  for (const Use& use : uses) {
    Shapes narrowed;
    for (Shape& next : shapes) {
      Append(narrowed, Apply(std::move(next), use));
      if (Limit(narrowed, use)) return narrowed;
    }
    shapes = std::move(narrowed);
  }
  return shapes;
}

// A value breaks a schema if it breaks any one keyword.
Shapes Reader::Break(const Shape& shape, const Json& schema) {
  if (loose() || Overlap(shape, schema).empty()) return {shape};
  Shapes shapes;
  for (const Use& use : UsesIn(*this, schema, /*negated=*/true, shape.applied.size())) {
    Append(shapes, Apply(shape, use));
    if (Limit(shapes, use)) return shapes;
  }
  for (Shape& broken : shapes) {
    broken.applied = shape.applied;
    broken.is_record = shape.is_record;
  }
  return shapes;
}

Shapes Reader::Overlap(const Shape& shape, const Json& schema) {
  Shapes shapes = loose_->Narrow(shape, Term{&schema});
  std::erase_if(shapes, [&](const Shape& both) { return loose_->HasNoValue(both, 0); });
  return shapes;
}

bool Reader::IsImpossible(const Terms& terms, int depth) {
  if (!loose()) return loose_->IsImpossible(terms, depth);
  const auto [found, added] = impossible_.try_emplace({terms, depth});
  if (!added) return found->second;
  return found->second = std::ranges::all_of(kKinds, [&](Kind kind) {
           return std::ranges::all_of(Narrow(Shape(kind), terms),
                                      [&](const Shape& shape) { return HasNoValue(shape, depth); });
         });
}

bool Reader::HasNoValue(const Shape& shape, int depth) {
  if (std::max(shape.min, shape.RequiredCount()) > shape.max) return true;
  if (depth == kMaxProofDepth) return false;
  if (shape.kind == Kind::kArray) {
    for (int32_t i = 0; i < shape.min && i <= std::ssize(shape.items); ++i) {
      if (IsImpossible(shape.ItemTerms(i), depth + 1)) return true;
    }
  }
  return std::ranges::any_of(shape.properties, [&](const Shape::Property& property) {
    return property.required && IsImpossible(shape.PropertyTerms(property), depth + 1);
  });
}

const absl::StatusOr<Dfa>& Reader::Pattern(const std::string& pattern, Matches matches) {
  const auto [found, added] = patterns_.try_emplace({pattern, matches});
  if (added) found->second = CompilePattern(pattern, matches);
  return found->second;
}

}  // namespace draftd::schema
