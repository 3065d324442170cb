// A schema as JSON: where each part of it is, and what a reference in it points to.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace draftd::schema {

// It keeps the order of keys, which is the order of an object's properties.
using Json = nlohmann::ordered_json;

// INVALID_ARGUMENT if it is not JSON, or is nested more deeply than any schema needs.
absl::StatusOr<Json> ParseJson(absl::string_view text);

class Document {
 public:
  // `root` must outlive this. `place` is where it is, as a URI fragment.
  explicit Document(const Json& root, std::string place = "#");

  const Json& root() const { return root_; }
  // What a `$ref` in `schema` points to. Null if that is not in this document.
  const Json* Resolve(const Json& schema, const std::string& reference) const;
  // Such as "#/properties/tags". It is safe to show.
  std::string PlaceOf(const Json& part) const;

 private:
  struct Part {
    const Json* parent;
    std::string key;
    const Json* resource;  // The nearest schema that has an `$id`, or else the root.
  };
  // A part is a schema, a table of schemas, or a value such as a `const`.
  enum class Role { kSchema, kTable, kValue };

  void Index(const Json& json, Part part, Role role);

  const Json& root_;
  const std::string place_;
  absl::flat_hash_map<const Json*, Part> parts_;
  absl::flat_hash_map<const Json*, std::string> uris_;    // Of the resources.
  absl::flat_hash_map<std::string, const Json*> by_uri_;  // Resources and anchors.
};

}  // namespace draftd::schema
