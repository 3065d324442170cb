// The text formats that hold tokens. docs/draftctl.md describes them.
//
// All take gzip and xz, a byte-order mark, CRLF, blank lines and, in JSON, keys that they do not
// know. One JSON array may stand for the lines of a file. An error is INVALID_ARGUMENT, and names
// the file and the place in it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace draftd::trace {

using Tokens = std::vector<int32_t>;

// A line of a file, or an item of the array that it holds. Both count from 1.
struct Place {
  int64_t number = 0;
  bool in_array = false;
};

// For an error, as in "trace.jsonl, line 3".
std::string Describe(const std::string& path, const Place& place);

// One recorded generation.
struct Recording {
  Place place;
  std::string group;  // Empty if it belongs to none.
  Tokens prompt;
  Tokens response;  // Never empty.
};

// A forward pass, as a row of Forecasts in draftd.proto.
struct RecordedPass {
  Place place;
  int32_t length = 0;
  Tokens tokens;
  std::vector<int32_t> parents;
  // Its forecasts, end to end.
  Tokens top_tokens;
  std::vector<float> top_logits;
  bool is_heads = false;
};

// Ids apart by commas or white space, with or without square brackets.
absl::StatusOr<Tokens> ParseTokens(absl::string_view text);
absl::StatusOr<Tokens> ReadTokensFile(const std::string& path);

// One JSON object a line, with "prompt", "response" and optionally "group". There must be one.
absl::StatusOr<std::vector<Recording>> ReadTrace(const std::string& path);

// For each recording of a trace, the text of its "schema", or nothing. A schema is JSON, or a
// string that holds it. Its keys keep their order.
absl::StatusOr<std::vector<std::string>> ReadSchemas(const std::string& path);

// One JSON object a line, with those fields. The top tokens and logits have an array for each
// forecast. A head's pass has "head": true.
absl::StatusOr<std::vector<RecordedPass>> ReadPasses(const std::string& path);

// Calls `handle(tokens)` for each line, until it fails. A line is a recording, of which only the
// response is taken, or {"tokens": [...]}. There must be one.
absl::Status ForEachDocument(const std::string& path,
                             const std::function<absl::Status(const Tokens&)>& handle);

// All that ForEachDocument would give.
absl::StatusOr<std::vector<Tokens>> ReadDocuments(const std::string& path);

}  // namespace draftd::trace
