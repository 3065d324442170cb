#include "server/schema/document.h"

#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/escape.h"

namespace draftd::schema {
namespace {

// `relative` has no fragment.
std::string JoinUri(const std::string& base, absl::string_view relative) {
  if (relative.empty()) return base;
  if (relative.find(':') < relative.find('/')) return std::string(relative);
  const size_t host = base.find("//");
  const size_t kept = relative[0] != '/'  ? base.rfind('/') + 1
                      : host == base.npos ? 0
                                          : base.find('/', host + 2);
  return absl::StrCat(base.substr(0, kept), absl::StripPrefix(relative, "./"));
}

std::pair<std::string, std::string> SplitFragment(const std::string& uri) {
  return absl::StrSplit(uri, absl::MaxSplits('#', 1));
}

const std::string* TextAt(const Json& schema, const char* keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() ? nullptr : found->get_ptr<const std::string*>();
}

}  // namespace

absl::StatusOr<Json> ParseJson(absl::string_view text) {
  constexpr int kMaxDepth = 256;
  bool too_deep = false;
  Json json = Json::parse(
      text, [&](int depth, Json::parse_event_t, Json&) { return !(too_deep |= depth > kMaxDepth); },
      /*allow_exceptions=*/false);
  if (!too_deep && !json.is_discarded()) return json;
  return absl::InvalidArgumentError(absl::StrCat(
      "the grammar is not valid: ", too_deep ? "it is nested too deeply" : "it is not JSON"));
}

Document::Document(const Json& root, std::string place) : root_(root), place_(std::move(place)) {
  uris_[&root] = "";
  by_uri_[""] = &root;
  Index(root, {nullptr, "", &root}, Role::kSchema);
}

void Document::Index(const Json& json, Part part, Role role) {
  static const std::set<std::string> tables = {
      "$defs",     "definitions", "dependencies", "dependentSchemas", "patternProperties",
      "properties"};
  static const std::set<std::string> values = {"const", "default", "enum", "example", "examples"};
  if (role == Role::kSchema) {
    if (const std::string* id = TextAt(json, "$id")) {
      // Before draft 2019-09 an anchor was written as an id.
      const auto [relative, anchor] = SplitFragment(*id);
      const std::string uri = JoinUri(uris_[part.resource], relative);
      if (!relative.empty()) uris_[part.resource = &json] = uri;
      by_uri_.try_emplace(anchor.empty() ? uri : absl::StrCat(uri, "#", anchor), &json);
    }
    for (const char* keyword : {"$anchor", "$dynamicAnchor"}) {
      const std::string* anchor = TextAt(json, keyword);
      if (anchor) by_uri_.try_emplace(absl::StrCat(uris_[part.resource], "#", *anchor), &json);
    }
  }
  parts_[&json] = part;
  if (!json.is_structured()) return;
  for (const auto& [key, child] : json.items()) {
    Role inner = role == Role::kTable ? Role::kSchema : role;
    if (role == Role::kSchema && tables.contains(key)) inner = Role::kTable;
    if (role == Role::kSchema && values.contains(key)) inner = Role::kValue;
    Index(child, {&json, key, part.resource}, inner);
  }
}

const Json* Document::Resolve(const Json& schema, const std::string& reference) const {
  auto [uri, fragment] = SplitFragment(reference);
  uri = JoinUri(uris_.at(parts_.at(&schema).resource), uri);
  const bool is_anchor = !fragment.empty() && fragment[0] != '/';
  const auto found = by_uri_.find(is_anchor ? absl::StrCat(uri, "#", fragment) : uri);
  if (found == by_uri_.end()) return nullptr;
  if (is_anchor) return found->second;
  std::string pointer;
  for (absl::string_view rest = fragment; !rest.empty();) {
    const bool encoded = rest[0] == '%' && rest.size() > 2;
    pointer += encoded ? absl::HexStringToBytes(rest.substr(1, 2))[0] : rest[0];
    rest.remove_prefix(encoded ? 3 : 1);
  }
  try {
    return &found->second->at(Json::json_pointer(pointer));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

std::string Document::PlaceOf(const Json& part) const {
  constexpr size_t kMaxBytes = 300;
  std::string path;
  for (const Part* at = &parts_.at(&part); at->parent != nullptr; at = &parts_.at(at->parent)) {
    path = absl::StrCat("/", absl::StrReplaceAll(at->key, {{"~", "~0"}, {"/", "~1"}}), path);
  }
  return Escaped((place_ + path).substr(0, kMaxBytes));
}

}  // namespace draftd::schema
