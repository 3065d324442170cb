#include "client/trace/token_files.h"

#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/trace/text_file.h"

namespace draftd::trace {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

constexpr char kNotAnId[] = " is not a token id, a whole number from 0 to 2147483647";

constexpr size_t kQuotedBytes = 24;

absl::Status At(const std::string& path, const Place& place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(Describe(path, place), ": ", status.message())};
}

template <typename Json>
absl::StatusOr<Json> ParseJson(absl::string_view text, typename Json::parser_callback_t callback) {
  // Ordered objects are copied as they grow, and that is recursive.
  struct TooDeep {};
  constexpr int kMaxDepth = 512;
  if constexpr (std::is_same_v<Json, ordered_json>) {
    callback = [inner = std::move(callback)](int depth, auto event, Json& value) {
      if (depth > kMaxDepth) throw TooDeep();
      return !inner || inner(depth, event, value);
    };
  }
  try {
    return Json::parse(text.begin(), text.end(), callback);
  } catch (const TooDeep&) {
    return absl::InvalidArgumentError(absl::StrCat("it is nested more than ", kMaxDepth, " deep"));
  } catch (const json::parse_error& error) {
    // Python's json module writes these, though JSON has no such numbers.
    for (const absl::string_view word : {"NaN", "Infinity"}) {
      if (absl::StartsWith(absl::ClippedSubstr(text, error.byte - 1), word)) {
        return absl::InvalidArgumentError(absl::StrCat("not valid JSON: it holds ", word));
      }
    }
  } catch (const json::out_of_range&) {
    return absl::InvalidArgumentError("not valid JSON: a number is too large");
  }
  return absl::InvalidArgumentError("not valid JSON");
}

bool OpensAnArrayOfObjects(absl::string_view line) {
  if (!absl::StartsWith(line, "[")) return false;
  line = absl::StripLeadingAsciiWhitespace(line.substr(1));
  return line.empty() || line.front() == '{';
}

// For JSON Lines, or one JSON array. Puts the place on an error.
template <typename Json = json, typename Handle>
absl::Status ForEachObject(const std::string& path, const Handle& handle) {
  const auto take = [&](const Place& place, const Json& value) {
    const absl::Status wrong = absl::InvalidArgumentError("not a JSON object");
    return At(path, place, value.is_object() ? handle(place, value) : wrong);
  };
  std::string array;
  bool first = true;
  DRAFTD_RETURN_IF_ERROR(ForEachLine(path, [&](int64_t number, absl::string_view line) {
    if ((std::exchange(first, false) && OpensAnArrayOfObjects(line)) || !array.empty()) {
      absl::StrAppend(&array, line, "\n");
      return absl::OkStatus();
    }
    const absl::StatusOr<Json> value = ParseJson<Json>(line, nullptr);
    return value.ok() ? take({number}, *value) : At(path, {number}, value.status());
  }));
  if (array.empty()) return absl::OkStatus();

  Place next = {1, /*in_array=*/true};
  absl::Status taken;
  // Each item is dropped once it has been handled, since as a tree it is many times its text.
  const auto parsed = ParseJson<Json>(array, [&](int depth, auto event, Json& item) {
    using Event = decltype(event);
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (taken.ok()) taken = take(next, item);
    ++next.number;
    return false;
  });
  return taken.ok() ? At(path, next, parsed.status()) : taken;
}

absl::StatusOr<Tokens> TokensAt(const json& object, const char* key) {
  const auto array = object.find(key);
  if (array == object.end() || !array->is_array()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", key, array == object.end() ? "\" is missing" : "\" is not an array of token ids"));
  }
  Tokens tokens;
  tokens.reserve(array->size());
  for (const json& value : *array) {
    if (!value.is_number_unsigned() ||
        value.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
      const std::string shown = value.is_number() ? value.dump() : value.type_name();
      return absl::InvalidArgumentError(
          absl::StrCat(key, "[", tokens.size(), "]", kNotAnId, " (found: ", shown, ")"));
    }
    tokens.push_back(value.get<int32_t>());
  }
  return tokens;
}

absl::StatusOr<Recording> ToRecording(const Place& place, const json& object) {
  Recording recording = {.place = place};
  DRAFTD_ASSIGN_OR_RETURN(recording.prompt, TokensAt(object, "prompt"));
  DRAFTD_ASSIGN_OR_RETURN(recording.response, TokensAt(object, "response"));
  if (recording.response.empty()) return absl::InvalidArgumentError("\"response\" is empty");
  if (const auto group = object.find("group"); group != object.end() && !group->is_null()) {
    if (group->is_structured()) {
      return absl::InvalidArgumentError("\"group\" is not a string or number");
    }
    recording.group = group->dump();
  }
  return recording;
}

absl::StatusOr<RecordedPass> ToPass(const Place& place, const json& object) {
  RecordedPass pass = {.place = place};
  std::vector<Tokens> top_tokens;
  std::vector<std::vector<float>> top_logits;
  const auto read = [&](const char* key, const char* kind, auto& value) {
    try {
      object.at(key).get_to(value);
    } catch (const json::exception&) {
      return absl::InvalidArgumentError(absl::StrCat("\"", key, "\" is not ", kind));
    }
    return absl::OkStatus();
  };
  DRAFTD_RETURN_IF_ERROR(read("length", "a number", pass.length));
  DRAFTD_ASSIGN_OR_RETURN(pass.tokens, TokensAt(object, "tokens"));
  DRAFTD_RETURN_IF_ERROR(read("parents", "an array of numbers", pass.parents));
  DRAFTD_RETURN_IF_ERROR(read("top_tokens", "an array of arrays of ids", top_tokens));
  DRAFTD_RETURN_IF_ERROR(read("top_logits", "an array of arrays of numbers", top_logits));
  if (object.contains("head")) DRAFTD_RETURN_IF_ERROR(read("head", "true or false", pass.is_heads));
  bool fits = pass.parents.size() == pass.tokens.size() &&
              top_tokens.size() == 1 + pass.tokens.size() && top_logits.size() == top_tokens.size();
  for (size_t i = 0; fits && i < top_tokens.size(); ++i) {
    fits = top_tokens[i].size() == top_tokens[0].size() &&
           top_logits[i].size() == top_tokens[0].size();
    pass.top_tokens.insert(pass.top_tokens.end(), top_tokens[i].begin(), top_tokens[i].end());
    pass.top_logits.insert(pass.top_logits.end(), top_logits[i].begin(), top_logits[i].end());
  }
  if (fits) return pass;
  return absl::InvalidArgumentError(
      "it needs a parent for each token, and one more forecast than tokens, all of one size");
}

}  // namespace

std::string Describe(const std::string& path, const Place& place) {
  return absl::StrCat(Escaped(path), place.in_array ? ", item " : ", line ", place.number);
}

absl::StatusOr<Tokens> ParseTokens(absl::string_view text) {
  Tokens tokens;
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar("[], \t\r\n\v\f"), absl::SkipEmpty())) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(word, &token) || token < 0) {
      return absl::InvalidArgumentError(absl::StrCat("item ", tokens.size() + 1, ", \"",
                                                     absl::CHexEscape(word.substr(0, kQuotedBytes)),
                                                     "\",", kNotAnId));
    }
    tokens.push_back(token);
  }
  return tokens;
}

absl::StatusOr<Tokens> ReadTokensFile(const std::string& path) {
  Tokens tokens;
  DRAFTD_RETURN_IF_ERROR(ForEachLine(path, [&](int64_t number, absl::string_view line) {
    const absl::StatusOr<Tokens> more = ParseTokens(line);
    if (more.ok()) tokens.insert(tokens.end(), more->begin(), more->end());
    return At(path, {number}, more.status());
  }));
  return tokens;
}

absl::StatusOr<std::vector<Recording>> ReadTrace(const std::string& path) {
  std::vector<Recording> trace;
  DRAFTD_RETURN_IF_ERROR(
      ForEachObject(path, [&](const Place& place, const json& object) -> absl::Status {
        DRAFTD_ASSIGN_OR_RETURN(trace.emplace_back(), ToRecording(place, object));
        return absl::OkStatus();
      }));
  if (!trace.empty()) return trace;
  return absl::InvalidArgumentError(absl::StrCat(Escaped(path), " holds no requests"));
}

absl::StatusOr<std::vector<std::string>> ReadSchemas(const std::string& path) {
  std::vector<std::string> schemas;
  DRAFTD_RETURN_IF_ERROR(
      ForEachObject<ordered_json>(path, [&](const Place&, const ordered_json& object) {
        const ordered_json schema = object.value("schema", ordered_json());
        schemas.push_back(schema.is_null()     ? ""
                          : schema.is_string() ? schema.get<std::string>()
                                               : schema.dump());
        return absl::OkStatus();
      }));
  return schemas;
}

absl::StatusOr<std::vector<RecordedPass>> ReadPasses(const std::string& path) {
  std::vector<RecordedPass> passes;
  DRAFTD_RETURN_IF_ERROR(
      ForEachObject(path, [&](const Place& place, const json& object) -> absl::Status {
        DRAFTD_ASSIGN_OR_RETURN(passes.emplace_back(), ToPass(place, object));
        return absl::OkStatus();
      }));
  return passes;
}

absl::Status ForEachDocument(const std::string& path,
                             const std::function<absl::Status(const Tokens&)>& handle) {
  bool any = false;
  DRAFTD_RETURN_IF_ERROR(
      ForEachObject(path, [&](const Place& place, const json& object) -> absl::Status {
        any = true;
        if (object.contains("response")) {
          DRAFTD_ASSIGN_OR_RETURN(const Recording recording, ToRecording(place, object));
          return handle(recording.response);
        }
        DRAFTD_ASSIGN_OR_RETURN(const Tokens tokens, TokensAt(object, "tokens"));
        return handle(tokens);
      }));
  if (any) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(Escaped(path), " holds no documents"));
}

absl::StatusOr<std::vector<Tokens>> ReadDocuments(const std::string& path) {
  std::vector<Tokens> documents;
  DRAFTD_RETURN_IF_ERROR(ForEachDocument(path, [&](const Tokens& tokens) {
    documents.push_back(tokens);
    return absl::OkStatus();
  }));
  return documents;
}

}  // namespace draftd::trace
