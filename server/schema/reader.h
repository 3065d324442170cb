// Turns a schema into shapes: it starts from any value, and each keyword narrows that.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/schema/pattern.h"
#include "server/schema/shape.h"

namespace draftd::schema {

// Not thread-safe.
class Reader {
 public:
  // An exact reader's shapes hold only valid values, and may leave some out. A loose one's hold
  // every valid value, and may hold others: it serves to prove that two schemas have none in
  // common.
  enum Mode { kExact, kLoose };

  // The document must outlive this.
  explicit Reader(const Document& document, Mode mode = kExact);

  // The values of `shape` that meet the term, or all the terms.
  Shapes Narrow(Shape shape, const Term& term);
  Shapes Narrow(Shape shape, const Terms& terms);
  Shapes Narrow(Shapes shapes, const Term& term);

  // Every value of `shape` that may be valid under `schema` has one of these.
  Shapes Overlap(const Shape& shape, const Json& schema);
  // True only if that is certain.
  bool IsImpossible(const Terms& terms, int depth = 0);

  const absl::StatusOr<Dfa>& Pattern(const std::string& pattern, Matches matches);
  const Document& document() const { return document_; }
  bool loose() const { return !loose_; }

 private:
  Shapes Obey(Shape shape, const Json& schema);
  Shapes Break(const Shape& shape, const Json& schema);
  bool HasNoValue(const Shape& shape, int depth);

  const Document& document_;
  const std::unique_ptr<Reader> loose_;  // Null if this is that one.
  Terms reading_;                        // Those that are being applied to one value.
  std::map<std::pair<std::string, Matches>, absl::StatusOr<Dfa>> patterns_;
  std::map<std::pair<Terms, int>, bool> impossible_;
};

}  // namespace draftd::schema
