// The list of keywords that are enforced, each with the function that narrows a shape by it. Any
// other is refused, unless it is an annotation. docs/grammars.md has the same list for users.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/schema/reader.h"

namespace draftd::schema {

// A keyword at one place of a schema.
struct Use {
  // Both return `shape` with a refusal that names the keyword and its place.
  Shapes Refuse(Shape shape, absl::string_view cause) const;
  Shapes Malformed(Shape shape, absl::string_view cause) const;

  // Null if the schema has no such keyword.
  const Json* Beside(const char* other) const {
    return schema.contains(other) ? &schema[other] : nullptr;
  }
  // That a part of the value obeys `part`, or with `negated` that it does not.
  Term TermOf(const Json& part) const { return {&part, negated ? Term::kInvalid : Term::kValid}; }

  Reader& reader;
  const Json& schema;
  const std::string& keyword;
  const Json& value;
  bool negated;          // Whether the values that break the keyword are wanted.
  size_t first_applied;  // The place of `schema` in the shape's `applied`.
};

// Returns the values of the shape that obey the keyword, or with `negated` those that break it.
using Narrowing = Shapes(Shape shape, const Use& use);

struct Keyword {
  enum Form { kAnything, kCount, kNumber, kText, kList, kNames, kTable };
  enum Flags {
    kHasNegation = 1,
    kAlsoLoose = 2,  // Or else a loose reader passes over it.
  };

  absl::string_view name;
  std::optional<Kind> kind;  // It says nothing of any other.
  Form form;                 // Of its value.
  Narrowing* narrow;
  int flags = 0;
};

// Those of a schema, in the order in which they are applied: whatever branches comes late, so that
// the others have ruled out what they can.
std::vector<Use> UsesIn(Reader& reader, const Json& schema, bool negated, size_t first_applied);
// Checks the keyword's value, and calls its function.
Shapes Apply(Shape shape, const Use& use);

// What a keyword such as `minItems` says, or nothing if it is not a count.
std::optional<int32_t> CountIn(const Json& value);
// The shape, if `keep`.
Shapes KeptIf(bool keep, Shape shape);

// value_keywords.cc
Narrowing NarrowByType, NarrowByEnum, NarrowByBound, NarrowByMultiple, NarrowBySize;
Narrowing NarrowByPattern, NarrowByFormat;
Shapes NarrowToValues(Shape shape, std::span<const Json> values);

// array_keywords.cc
Narrowing NarrowByPrefix, NarrowByItems, NarrowByContains, NarrowByUnique, NarrowByUnevaluatedItems;

// object_keywords.cc
Narrowing NarrowByProperties, NarrowByRequired, NarrowByPatternProperties, NarrowByOtherProperties;
Narrowing NarrowByPropertyNames, NarrowByDependencies;

// logic_keywords.cc
Narrowing NarrowByReference, NarrowByAllOrAny, NarrowByOneOf, NarrowByNot, NarrowByCondition;

}  // namespace draftd::schema
