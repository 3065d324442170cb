// The texts that a schema's `pattern` matches.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/schema/dfa.h"
#include "server/schema/pattern_syntax.h"

namespace draftd::schema {

// As in a schema, a match may be anywhere in the text. The error's message is the cause alone.
absl::StatusOr<Dfa> CompilePattern(const std::string& pattern, Matches matches = Matches::kSurely);

// A pattern such as ^[a-z]{1,500}$. Its lengths are better left to a counter than to 500 states.
struct Run {
  Dfa texts;  // Of any length.
  int32_t min;
  int32_t max;
};
// The texts that surely match it, or nothing if the pattern is of another kind.
std::optional<Run> AsRun(const std::string& pattern);

}  // namespace draftd::schema
