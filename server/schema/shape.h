// What a schema asks of one kind of value, once its keywords have been put together. A schema is a
// list of shapes, and a value that has any of them is valid.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/schema/dfa.h"
#include "server/schema/document.h"

namespace draftd::schema {

enum class Kind { kNull, kTrue, kFalse, kNumber, kString, kArray, kObject };
inline constexpr std::array kKinds = {Kind::kNull,   Kind::kTrue,  Kind::kFalse, Kind::kNumber,
                                      Kind::kString, Kind::kArray, Kind::kObject};

inline constexpr int32_t kUnlimited = INT32_MAX;

// One demand on a value. Items and properties keep theirs unread, so a schema may be recursive.
struct Term {
  enum Test { kValid, kInvalid, kEqual };

  // No value meets it.
  static Term Impossible();
  // Not for kEqual.
  Term Negated() const { return {json, test == kValid ? kInvalid : kValid}; }
  auto operator<=>(const Term&) const = default;  // NOLINT(modernize-use-nullptr)

  const Json* json;
  Test test = kValid;
};

// All of them must be met.
using Terms = std::vector<Term>;

// Leaves out a term that says nothing new.
void AddTerm(Terms& terms, const Term& term);

struct Shape {
  // From `min` to `max` of the items from `first` on meet the term.
  struct Tally {
    Term term;
    int32_t first = 0;
    int32_t min = 1;
    int32_t max = kUnlimited;
  };
  struct Property {
    std::string name;
    Terms terms;
    bool required = false;
  };
  // Each property whose name is in `names` meets the term.
  struct Clause {
    Dfa names;
    Term term;
  };

  // Any value of that kind has it.
  explicit Shape(Kind kind);

  const Terms& ItemTerms(size_t index) const { return index < items.size() ? items[index] : rest; }
  // These two add what is missing.
  Terms& Item(size_t index);
  Property& Named(const std::string& name);
  // Gives the property the next place in the order, unless it has one.
  Property& Listed(const std::string& name);
  // With those of the clauses that cover it.
  Terms PropertyTerms(const Property& property) const;
  int32_t RequiredCount() const;

  Kind kind;
  // A keyword that is not enforced. It is of no matter if the shape turns out to have no values.
  absl::Status refusal;
  // The schemas that the value is known to be valid under, for `unevaluatedProperties` and its
  // like.
  std::vector<const Json*> applied;

  Dfa texts;  // A string's content, or how a number is written.
  // Of characters, items or properties.
  int32_t min = 0;
  int32_t max = kUnlimited;

  std::vector<Terms> items;
  Terms rest;
  std::vector<Tally> tallies;
  bool is_tuple = false;  // Whether `prefixItems` is all that speaks of the items.

  std::vector<Property> properties;
  size_t listed = 0;  // So many come first, and are written in this order.
  std::vector<Clause> clauses;
  Terms names;  // Of every property.
  // Whether a property is written only if it is named above, or a clause covers it.
  bool is_record = false;
};

using Shapes = std::vector<Shape>;

void Append(Shapes& shapes, Shapes more);

}  // namespace draftd::schema
