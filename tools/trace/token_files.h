// The text formats that hold tokens. docs/draftctl.md describes them.
//
// All take a byte-order mark, CRLF, blank lines and, in JSON, keys that they do not know. An error
// is INVALID_ARGUMENT, and names the file and line.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace draftd::trace {

using Tokens = std::vector<int32_t>;

// One recorded generation.
struct Recording {
  int64_t line = 0;   // In its file.
  std::string group;  // Empty if it belongs to none.
  Tokens prompt;
  Tokens response;  // Never empty.
};

// Ids apart by commas or white space.
absl::StatusOr<Tokens> ParseTokens(absl::string_view text);
absl::StatusOr<Tokens> ReadTokensFile(const std::string& path);

// One JSON object a line, with "prompt", "response" and optionally "group". There must be one.
absl::StatusOr<std::vector<Recording>> ReadTrace(const std::string& path);

// Calls `handle(context, tokens)` for each line, until it fails. A line is a recording, whose
// prompt is the context, or {"tokens": [...]}. There must be one.
absl::Status ForEachDocument(
    const std::string& path,
    const std::function<absl::Status(const Tokens&, const Tokens&)>& handle);

}  // namespace draftd::trace
