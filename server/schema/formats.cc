#include "server/schema/formats.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace draftd::schema {
namespace {

std::string Date() {
  constexpr absl::string_view kByFour = "(0[48]|[2468][048]|[13579][26])";
  return absl::Substitute(
      "(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"
      "(0[13578]|1[02])-31)|([0-9]{2}$0|$000)-02-29)",
      kByFour);
}

std::string Ipv6() {
  std::string pattern = absl::Substitute("($0:){7}$0", "[0-9a-fA-F]{1,4}");
  const auto groups = [](int most) {
    return most == 0 ? "" : absl::Substitute("($0(:$0){0,$1})?", "[0-9a-fA-F]{1,4}", most - 1);
  };
  for (int before = 0; before <= 7; ++before) {
    absl::StrAppend(&pattern, "|", groups(before), "::", groups(7 - before));
  }
  return pattern;
}

std::string Uuid(absl::string_view version, absl::string_view variant) {
  return absl::Substitute("$0{8}-$0{4}-$1$0{3}-$2$0{3}-$0{12}", "[0-9a-fA-F]", version, variant);
}

std::map<std::string, std::string> Formats() {
  const std::string time =
      R"(([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))";
  const std::string hours = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
  const std::string days = "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)";
  const std::string byte = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
  const std::string label = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
  const std::string host = absl::Substitute(R"($0(\.$0)*)", label);
  const std::string word = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
  const std::string email = absl::Substitute(R"($0(\.$0)*@($1\.)+[A-Za-z]{2,})", word, label);
  // No label of it can be too long.
  const std::string hostname = absl::StrCat("(?=.{1,63}$)", host);
  const std::string in_path = "([A-Za-z0-9._~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})";
  const std::string tail = absl::Substitute(R"((\?($0|[/?])*)?(#($0|[/?])*)?)", in_path);
  const std::string uri = absl::Substitute(
      "[A-Za-z][A-Za-z0-9+.-]*:(//$0(:[0-9]{1,5})?(/$1*)*|$1+(/$1*)*)$2", host, in_path, tail);
  const std::string reference = absl::Substitute("$0|(?!//|[^/?#]*:)($1|/)*$2", uri, in_path, tail);
  const std::string pointer = "(/([^~/]|~[01])*)*";
  return {
      {"date", Date()},
      {"time", time},
      {"date-time", absl::StrCat(Date(), "T", time)},
      {"duration", absl::Substitute("P($0($1)?|$1|[0-9]+W)", days, hours)},
      {"email", email},
      {"idn-email", email},
      {"hostname", hostname},
      {"idn-hostname", hostname},
      {"ipv4", absl::Substitute(R"(($0\.){3}$0)", byte)},
      {"ipv6", Ipv6()},
      {"uri", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uri-template",
       R"(([A-Za-z0-9._~!$&()*+,;=:@/?#-]|%[0-9a-fA-F]{2}|\{[+#./;?&]?\w+(,\w+)*\})*)"},
      {"uuid", Uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"uuid4", Uuid("4", "[89abAB]")},
      {"json-pointer", pointer},
      {"relative-json-pointer", absl::StrCat("(0|[1-9][0-9]*)(#|", pointer, ")")},
  };
}

}  // namespace

std::optional<std::string> FormatPattern(const std::string& name) {
  static const std::map<std::string, std::string> formats = Formats();
  const auto found = formats.find(name);
  if (found == formats.end()) return std::nullopt;
  return absl::StrCat("^(", found->second, ")$");
}

}  // namespace draftd::schema
