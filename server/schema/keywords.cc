#include "server/schema/keywords.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/escape.h"

namespace draftd::schema {
namespace {

constexpr int kFull = Keyword::kHasNegation | Keyword::kAlsoLoose;
constexpr std::optional<Kind> kEveryKind;

// The functions of the others read them.
constexpr absl::string_view kCompanions[] = {"additionalItems", "else", "maxContains",
                                             "minContains", "then"};

// Those of the standard, and then those that OpenAPI, Zod, editors and tool definitions add. A name
// that begins with "x-" is one too.
constexpr absl::string_view kAnnotations[] = {"$anchor",
                                              "$comment",
                                              "$defs",
                                              "$dynamicAnchor",
                                              "$id",
                                              "$schema",
                                              "$vocabulary",
                                              "contentEncoding",
                                              "contentMediaType",
                                              "contentSchema",
                                              "default",
                                              "definitions",
                                              "deprecated",
                                              "description",
                                              "examples",
                                              "id",
                                              "readOnly",
                                              "title",
                                              "writeOnly",

                                              "discriminator",
                                              "enumDescriptions",
                                              "enumNames",
                                              "errorMessage",
                                              "example",
                                              "externalDocs",
                                              "markdownDescription",
                                              "name",
                                              "nullable",
                                              "optional",
                                              "propertyOrdering",
                                              "strict",
                                              "xml"};

const Keyword kKeywords[] = {
    {"type", kEveryKind, Keyword::kAnything, NarrowByType, kFull},
    {"const", kEveryKind, Keyword::kAnything, NarrowByEnum, kFull},
    {"enum", kEveryKind, Keyword::kList, NarrowByEnum, kFull},

    {"minimum", Kind::kNumber, Keyword::kNumber, NarrowByBound, kFull},
    {"maximum", Kind::kNumber, Keyword::kNumber, NarrowByBound, kFull},
    {"exclusiveMinimum", Kind::kNumber, Keyword::kAnything, NarrowByBound, kFull},
    {"exclusiveMaximum", Kind::kNumber, Keyword::kAnything, NarrowByBound, kFull},
    {"multipleOf", Kind::kNumber, Keyword::kNumber, NarrowByMultiple},

    {"minLength", Kind::kString, Keyword::kCount, NarrowBySize, kFull},
    {"maxLength", Kind::kString, Keyword::kCount, NarrowBySize, kFull},
    {"pattern", Kind::kString, Keyword::kText, NarrowByPattern, kFull},
    {"format", Kind::kString, Keyword::kText, NarrowByFormat, Keyword::kHasNegation},

    {"minItems", Kind::kArray, Keyword::kCount, NarrowBySize, kFull},
    {"maxItems", Kind::kArray, Keyword::kCount, NarrowBySize, kFull},
    {"prefixItems", Kind::kArray, Keyword::kList, NarrowByPrefix, kFull},
    {"items", Kind::kArray, Keyword::kAnything, NarrowByItems, kFull},
    {"contains", Kind::kArray, Keyword::kAnything, NarrowByContains, Keyword::kHasNegation},
    {"uniqueItems", Kind::kArray, Keyword::kAnything, NarrowByUnique},

    // These three come in the schema's own order, which is then the order of the properties.
    {"$ref", kEveryKind, Keyword::kText, NarrowByReference, kFull},
    {"allOf", kEveryKind, Keyword::kList, NarrowByAllOrAny, kFull},
    {"properties", Kind::kObject, Keyword::kTable, NarrowByProperties, kFull},

    {"required", Kind::kObject, Keyword::kNames, NarrowByRequired, kFull},
    {"minProperties", Kind::kObject, Keyword::kCount, NarrowBySize, kFull},
    {"maxProperties", Kind::kObject, Keyword::kCount, NarrowBySize, kFull},
    {"patternProperties", Kind::kObject, Keyword::kTable, NarrowByPatternProperties},
    {"additionalProperties", Kind::kObject, Keyword::kAnything, NarrowByOtherProperties,
     Keyword::kAlsoLoose},
    {"propertyNames", Kind::kObject, Keyword::kAnything, NarrowByPropertyNames},

    {"anyOf", kEveryKind, Keyword::kList, NarrowByAllOrAny, kFull},
    {"oneOf", kEveryKind, Keyword::kList, NarrowByOneOf, kFull},
    {"if", kEveryKind, Keyword::kAnything, NarrowByCondition, Keyword::kHasNegation},
    {"not", kEveryKind, Keyword::kAnything, NarrowByNot, Keyword::kHasNegation},
    {"dependentRequired", Kind::kObject, Keyword::kTable, NarrowByDependencies},
    {"dependentSchemas", Kind::kObject, Keyword::kTable, NarrowByDependencies},
    {"dependencies", Kind::kObject, Keyword::kTable, NarrowByDependencies},

    {"unevaluatedItems", Kind::kArray, Keyword::kAnything, NarrowByUnevaluatedItems},
    {"unevaluatedProperties", Kind::kObject, Keyword::kAnything, NarrowByOtherProperties},
};

// The table's end, if it is not there.
const Keyword* FindKeyword(absl::string_view name) {
  return std::ranges::find(kKeywords, name, &Keyword::name);
}

// What the value should have been, or nothing if it is that.
absl::string_view Expected(Keyword::Form form, const Json& value) {
  switch (form) {
    case Keyword::kCount:
      return CountIn(value) ? "" : "a count";
    case Keyword::kNumber:
      return value.is_number() ? "" : "a number";
    case Keyword::kText:
      return value.is_string() ? "" : "a string";
    case Keyword::kList:
      return value.is_array() ? "" : "an array";
    case Keyword::kNames:
      return value.is_array() && std::ranges::all_of(value, &Json::is_string) ? ""
                                                                              : "an array of names";
    case Keyword::kTable:
      return value.is_object() ? "" : "an object";
    default:
      return "";
  }
}

Shapes WithRefusal(Shape shape, const Use& use, absl::string_view verdict,
                   absl::string_view cause) {
  constexpr size_t kMaxBytes = 160;
  shape.refusal.Update(absl::InvalidArgumentError(absl::StrCat(
      "the schema's \"", Escaped(use.keyword.substr(0, kMaxBytes)), "\" at ",
      use.reader.document().PlaceOf(use.schema), verdict, Escaped(cause.substr(0, kMaxBytes)))));
  return {std::move(shape)};
}

}  // namespace

Shapes Use::Refuse(Shape shape, absl::string_view cause) const {
  return WithRefusal(std::move(shape), *this, " cannot be enforced: ", cause);
}

Shapes Use::Malformed(Shape shape, absl::string_view cause) const {
  return WithRefusal(std::move(shape), *this, " is not valid: ", cause);
}

std::vector<Use> UsesIn(Reader& reader, const Json& schema, bool negated, size_t first_applied) {
  std::multimap<const Keyword*, Use> sorted;
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(kAnnotations, name) + std::ranges::count(kCompanions, name) > 0 ||
        absl::StartsWith(name, "x-")) {
      continue;
    }
    const bool as_written = name == "allOf" || name == "properties";
    sorted.emplace(FindKeyword(as_written ? "$ref" : name),
                   Use{reader, schema, name, value, negated, first_applied});
  }
  std::vector<Use> uses;
  for (const auto& [keyword, use] : sorted) uses.push_back(use);
  return uses;
}

Shapes Apply(Shape shape, const Use& use) {
  const Keyword* const keyword = FindKeyword(use.keyword);
  if (keyword == std::end(kKeywords)) {
    return use.Refuse(std::move(shape),
                      "it is not on the list. If it is an annotation, begin its name with x-");
  }
  if (keyword->kind.value_or(shape.kind) != shape.kind)
    return KeptIf(!use.negated, std::move(shape));
  if (use.reader.loose() && (keyword->flags & Keyword::kAlsoLoose) == 0) return {std::move(shape)};
  if (const absl::string_view expected = Expected(keyword->form, use.value); !expected.empty()) {
    return use.Malformed(std::move(shape), absl::StrCat("it must be ", expected));
  }
  if (use.negated && (keyword->flags & Keyword::kHasNegation) == 0) {
    return use.Refuse(std::move(shape), "it is under not, if, or a oneOf whose branches overlap");
  }
  return keyword->narrow(std::move(shape), use);
}

std::optional<int32_t> CountIn(const Json& value) {
  if (!value.is_number() || value < 0 || std::fmod(value.get<double>(), 1) != 0)
    return std::nullopt;
  // No output is long enough to tell larger counts apart.
  return static_cast<int32_t>(std::min<double>(value.get<double>(), kUnlimited / 2.0));
}

Shapes KeptIf(bool keep, Shape shape) {
  Shapes shapes;
  if (keep) shapes.push_back(std::move(shape));
  return shapes;
}

}  // namespace draftd::schema
