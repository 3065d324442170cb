#include "tools/trace/token_files.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"

namespace draftd::trace {
namespace {

using nlohmann::json;

constexpr char kNotAnId[] = " is not a token id, a whole number from 0 to 2147483647";

// Calls `handle(number, line)` for each line that is not blank, and puts the place on its error.
absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(int64_t, absl::string_view)>& handle) {
  const std::string name = absl::Utf8SafeCHexEscape(path);
  std::ifstream file(path, std::ios::binary);
  std::string buffer;
  for (int64_t number = 1; std::getline(file, buffer); ++number) {
    const absl::string_view line =
        absl::StripAsciiWhitespace(absl::StripPrefix(buffer, "\xEF\xBB\xBF"));
    if (line.empty()) continue;
    if (const absl::Status status = handle(number, line); !status.ok()) {
      return {status.code(), absl::StrCat(name, ", line ", number, ": ", status.message())};
    }
  }
  if (file.eof()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cannot read ", name, ": ", std::strerror(errno)));
}

absl::StatusOr<json> ParseObject(absl::string_view line) {
  json object = json::parse(line.begin(), line.end(), nullptr, /*allow_exceptions=*/false);
  if (object.is_object()) return object;
  return absl::InvalidArgumentError(object.is_discarded() ? "not valid JSON" : "not a JSON object");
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
      return absl::InvalidArgumentError(absl::StrCat(key, "[", tokens.size(), "]", kNotAnId));
    }
    tokens.push_back(value.get<int32_t>());
  }
  return tokens;
}

absl::StatusOr<Recording> ToRecording(int64_t number, const json& object) {
  Recording recording = {.line = number};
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

}  // namespace

absl::StatusOr<Tokens> ParseTokens(absl::string_view text) {
  Tokens tokens;
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(", \t\r\n\v\f"), absl::SkipEmpty())) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(word, &token) || token < 0) {
      constexpr size_t kQuotedBytes = 24;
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
  DRAFTD_RETURN_IF_ERROR(ForEachLine(path, [&](int64_t, absl::string_view line) -> absl::Status {
    DRAFTD_ASSIGN_OR_RETURN(const Tokens more, ParseTokens(line));
    tokens.insert(tokens.end(), more.begin(), more.end());
    return absl::OkStatus();
  }));
  return tokens;
}

absl::StatusOr<std::vector<Recording>> ReadTrace(const std::string& path) {
  std::vector<Recording> trace;
  DRAFTD_RETURN_IF_ERROR(
      ForEachLine(path, [&](int64_t number, absl::string_view line) -> absl::Status {
        DRAFTD_ASSIGN_OR_RETURN(const json object, ParseObject(line));
        DRAFTD_ASSIGN_OR_RETURN(trace.emplace_back(), ToRecording(number, object));
        return absl::OkStatus();
      }));
  if (!trace.empty()) return trace;
  return absl::InvalidArgumentError(
      absl::StrCat(absl::Utf8SafeCHexEscape(path), " holds no requests"));
}

absl::Status ForEachDocument(
    const std::string& path,
    const std::function<absl::Status(const Tokens&, const Tokens&)>& handle) {
  bool any = false;
  DRAFTD_RETURN_IF_ERROR(
      ForEachLine(path, [&](int64_t number, absl::string_view line) -> absl::Status {
        any = true;
        DRAFTD_ASSIGN_OR_RETURN(const json object, ParseObject(line));
        if (object.contains("response")) {
          DRAFTD_ASSIGN_OR_RETURN(const Recording recording, ToRecording(number, object));
          return handle(recording.prompt, recording.response);
        }
        DRAFTD_ASSIGN_OR_RETURN(const Tokens tokens, TokensAt(object, "tokens"));
        return handle({}, tokens);
      }));
  if (any) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(absl::Utf8SafeCHexEscape(path), " holds no documents"));
}

}  // namespace draftd::trace
