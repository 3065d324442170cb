// The keywords of types, constants, numbers, strings and sizes.
#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/schema/formats.h"
#include "server/schema/keywords.h"
#include "server/schema/numbers.h"

namespace draftd::schema {
namespace {

constexpr std::array<absl::string_view, kKinds.size()> kTypeNames = {
    "null", "boolean", "boolean", "number", "string", "array", "object"};

Kind KindOf(const Json& value) {
  if (value.is_boolean()) return value == true ? Kind::kTrue : Kind::kFalse;
  return kKinds[std::ranges::find(kTypeNames, value.type_name()) - kTypeNames.begin()];
}

Shapes WithTexts(Shape shape, const Dfa& texts) {
  shape.texts = shape.texts & texts;
  const bool any = !shape.texts.empty();
  return KeptIf(any, std::move(shape));
}

Shapes WithSize(Shape shape, int32_t min, int32_t max) {
  shape.min = std::max(shape.min, min);
  shape.max = std::min(shape.max, max);
  const bool any = shape.min <= shape.max;
  return KeptIf(any, std::move(shape));
}

// `value` is an array or an object.
Shapes EqualToWhole(Shape shape, const Json& value) {
  size_t index = 0;
  for (const auto& [name, part] : value.items()) {
    if (value.is_object()) shape.Listed(name).required = true;
    AddTerm(value.is_array() ? shape.Item(index++) : shape.Listed(name).terms,
            {&part, Term::kEqual});
  }
  const auto size = static_cast<int32_t>(value.size());
  return WithSize(std::move(shape), size, size);
}

Shapes DifferentFrom(Shape shape, std::span<const Json> values, const Use& use) {
  std::vector<std::u32string> strings;
  for (const Json& value : values) {
    if (KindOf(value) != shape.kind) continue;
    if (value.is_string()) {
      strings.push_back(CodePoints(value));
    } else if (value.is_number()) {
      shape.texts =
          shape.texts & (NumbersPast(value, false, false) | NumbersPast(value, true, false));
    } else if (value.is_structured()) {
      return use.Refuse(std::move(shape), "it rules out an array or an object");
    } else {
      return {};
    }
  }
  const Dfa others = Dfa::Everything() - Dfa::OneOf(std::move(strings));
  return WithTexts(std::move(shape), others);
}

// An integer of more than 64 bits has been rounded by the time that it is seen here.
bool HasLostDigits(const Json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, HasLostDigits);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

Shapes WithPattern(Shape shape, const std::string& pattern, const Use& use) {
  const bool widely = use.negated || use.reader.loose();
  const auto& texts = use.reader.Pattern(pattern, widely ? Matches::kPossibly : Matches::kSurely);
  if (!texts.ok()) return use.Refuse(std::move(shape), texts.status().message());
  return WithTexts(std::move(shape), use.negated ? Dfa::Everything() - *texts : *texts);
}

}  // namespace

Shapes NarrowByType(Shape shape, const Use& use) {
  bool named = false;
  bool integer = false;
  for (const Json& type : use.value) {  // A value that is no array is a list of itself.
    const std::string name = type.is_string() ? type.get<std::string>() : type.dump();
    if (name != "integer" && std::ranges::count(kTypeNames, name) == 0) {
      return use.Malformed(std::move(shape), absl::StrCat(name, " is not a type"));
    }
    named |= name == kTypeNames[static_cast<size_t>(shape.kind)];
    integer |= name == "integer" && shape.kind == Kind::kNumber;
  }
  if (use.value.empty() || use.value.is_object()) {
    return use.Malformed(std::move(shape), "it must be a name, or an array of names");
  }
  if (named || !integer) return KeptIf(named != use.negated, std::move(shape));
  return WithTexts(std::move(shape), use.negated ? Fractions() : Integers());
}

Shapes NarrowToValues(Shape shape, std::span<const Json> values) {
  Shapes wholes;
  std::vector<std::u32string> strings;
  std::vector<Dfa> numbers;
  for (const Json& value : values) {
    if (KindOf(value) != shape.kind) continue;
    if (value.is_string()) {
      strings.push_back(CodePoints(value));
    } else if (value.is_number()) {
      numbers.push_back(NumbersEqualTo(value));
    } else if (value.is_structured()) {
      Append(wholes, EqualToWhole(shape, value));
    } else {
      return {std::move(shape)};
    }
  }
  if (!strings.empty()) return WithTexts(std::move(shape), Dfa::OneOf(std::move(strings)));
  return numbers.empty() ? wholes : WithTexts(std::move(shape), Dfa::Union(numbers));
}

Shapes NarrowByEnum(Shape shape, const Use& use) {
  if (HasLostDigits(use.value)) return use.Refuse(std::move(shape), "it has a number past 2^63");
  std::span<const Json> values(&use.value, 1);
  if (use.keyword == "enum") values = use.value.get_ref<const Json::array_t&>();
  if (use.negated) return DifferentFrom(std::move(shape), values, use);
  return NarrowToValues(std::move(shape), values);
}

Shapes NarrowByBound(Shape shape, const Use& use) {
  const bool lower = absl::EndsWith(use.keyword, "inimum");
  // In draft 4, and so in OpenAPI 3.0, it is a flag beside the bound.
  const Json* const bound =
      use.value.is_boolean() ? use.Beside(lower ? "minimum" : "maximum") : &use.value;
  if (use.value == false) return KeptIf(!use.negated, std::move(shape));
  if (bound == nullptr || !bound->is_number()) {
    return use.Malformed(std::move(shape), "it must be a number");
  }
  const bool inclusive = !absl::StartsWith(use.keyword, "exclusive");
  return WithTexts(std::move(shape),
                   NumbersPast(*bound, lower != use.negated, inclusive != use.negated));
}

Shapes NarrowByMultiple(Shape shape, const Use& use) {
  if (use.value <= 0) return use.Malformed(std::move(shape), "it must be above 0");
  const std::optional<Dfa> multiples = MultiplesOf(use.value);
  if (multiples) return WithTexts(std::move(shape), *multiples);
  return use.Refuse(std::move(shape),
                    "it must be a multiple of 1/16, and at most 10000 without its decimal point");
}

Shapes NarrowBySize(Shape shape, const Use& use) {
  // Each size up to the least takes states of its own.
  constexpr int32_t kMaxLeast = 1 << 16;
  const int32_t count = *CountIn(use.value);
  const bool is_min = absl::StartsWith(use.keyword, "min");
  if (is_min == use.negated) return WithSize(std::move(shape), 0, is_min ? count - 1 : count);
  if (count > kMaxLeast)
    return use.Refuse(std::move(shape), absl::StrCat("it is above ", kMaxLeast));
  const int32_t least = is_min ? count : count + 1;
  if (shape.kind == Kind::kObject && least > std::ssize(shape.properties) + 1) {
    return use.Refuse(std::move(shape), "no grammar can keep unnamed properties from repeating");
  }
  return WithSize(std::move(shape), least, kUnlimited);
}

Shapes NarrowByPattern(Shape shape, const Use& use) {
  static_assert(PatternNode::kUnbounded == kUnlimited);
  const std::optional<Run> run =
      use.negated || use.reader.loose() ? std::nullopt : AsRun(use.value);
  if (!run) return WithPattern(std::move(shape), use.value, use);
  shape.texts = shape.texts & run->texts;
  return shape.texts.empty() ? Shapes() : WithSize(std::move(shape), run->min, run->max);
}

Shapes NarrowByFormat(Shape shape, const Use& use) {
  // To many validators it is an annotation, which no value breaks.
  if (use.negated) return {};
  if (use.value == "regex") return use.Refuse(std::move(shape), "regex is not a known format");
  const std::optional<std::string> pattern = FormatPattern(use.value);
  return pattern ? WithPattern(std::move(shape), *pattern, use) : Shapes{std::move(shape)};
}

}  // namespace draftd::schema
