#include "server/schema/structural_tag.h"

#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "server/schema/compile.h"
#include "server/schema/ebnf.h"

namespace draftd::schema {
namespace {

// Only plain JSON is known to hold: not XML, nor any of xgrammar's variations.
absl::Status CheckIsPlain(const Json& format, const std::string& place) {
  static const Json plain = {{"type", "json_schema"},
                             {"style", "json"},
                             {"any_order", false},
                             {"max_whitespace_cnt", nullptr},
                             {"excludes", Json::array()}};
  for (const auto& [key, value] : plain.items()) {
    if (format.value(key, value) == value) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the structural tag's \"", key, "\" at ", Escaped(place),
                     " cannot be enforced: it must be ", value.dump()));
  }
  return absl::OkStatus();
}

absl::Status ReplaceIn(Json& format, const std::string& place) {
  if (!format.is_structured()) return absl::OkStatus();
  if (!format.contains("json_schema")) {
    for (const auto& [key, part] : format.items()) {
      DRAFTD_RETURN_IF_ERROR(ReplaceIn(part, absl::StrCat(place, "/", key)));
    }
    return absl::OkStatus();
  }
  DRAFTD_RETURN_IF_ERROR(CheckIsPlain(format, place));
  const Document document(format["json_schema"], place + "/json_schema");
  DRAFTD_ASSIGN_OR_RETURN(const Automaton automaton, Compile(document, Whitespace::kAny));
  const std::optional<std::string> ebnf = ToEbnf(automaton);
  if (!ebnf) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the schema at ", document.PlaceOf(document.root()),
                     " is too large for a structural tag: lower its maxLength, minLength, maxItems "
                     "or minItems"));
  }
  format = {{"type", "grammar"}, {"grammar", *ebnf}};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReplaceSchemas(absl::string_view structural_tag) {
  DRAFTD_ASSIGN_OR_RETURN(Json tag, ParseJson(structural_tag));
  DRAFTD_RETURN_IF_ERROR(ReplaceIn(tag, "#"));
  return tag.dump();
}

}  // namespace draftd::schema
