#include "server/schema/compile.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/schema/builder.h"

namespace draftd::schema {
namespace {

bool Mentions(const Shape& shape, std::initializer_list<const char*> keywords) {
  return std::ranges::any_of(shape.applied, [&](const Json* schema) {
    return std::ranges::any_of(keywords, [&](const char* name) { return schema->contains(name); });
  });
}

// Who lists properties or items and names no type means an object or an array, though by the
// standard "cat" is valid too.
bool IsUnmeant(const Shape& shape) {
  if (Mentions(shape, {"type", "enum", "const"})) return false;
  const bool object = Mentions(shape, {"properties"});
  const bool array = Mentions(shape, {"items", "prefixItems"});
  if (shape.kind == Kind::kObject) return array && !object;
  return shape.kind == Kind::kArray ? object && !array : object || array;
}

Shapes ShapesOf(const Terms& terms, Reader& reader) {
  Shapes shapes;
  for (const Kind kind : kKinds) Append(shapes, reader.Narrow(Shape(kind), terms));
  if (!std::ranges::all_of(shapes, IsUnmeant)) std::erase_if(shapes, IsUnmeant);
  return shapes;
}

}  // namespace

absl::StatusOr<Automaton> Compile(const Document& document, Whitespace whitespace) {
  Builder builder(document, whitespace);
  builder.rules[{{&document.root()}}];
  while (const auto rule = builder.rules.Next()) {
    for (const Shape& shape : ShapesOf(rule->first, builder.reader))
      builder.Add(shape, rule->second);
    DRAFTD_RETURN_IF_ERROR(builder.status);
  }
  if (builder.graph.too_large()) {
    return absl::ResourceExhaustedError(absl::StrCat("the schema compiles to more than ",
                                                     Graph::kMaxStates, " states or ",
                                                     Graph::kMaxEdges, " edges"));
  }
  Automaton automaton = std::move(builder.graph).Finish();
  if (!automaton.empty()) return automaton;
  return absl::InvalidArgumentError(
      absl::StrCat("the schema at ", document.PlaceOf(document.root()), " allows no value"));
}

}  // namespace draftd::schema
