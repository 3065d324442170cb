// Reads a schema's `pattern`, which is a regular expression of ECMA-262.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/schema/dfa.h"

namespace draftd::schema {

// Validators disagree on some texts: to Python `\d` matches an Arabic digit, and to JavaScript it
// does not. So a pattern is read in one of two ways.
enum class Matches {
  kSurely,    // Every validator says that it matches.
  kPossibly,  // Some validator does.
};

constexpr Matches Opposite(Matches matches) {
  return matches == Matches::kSurely ? Matches::kPossibly : Matches::kSurely;
}

struct PatternNode {
  enum Kind { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };
  static constexpr int32_t kUnbounded = INT32_MAX;

  Kind kind;
  std::vector<PatternNode> parts;
  // Of kCharacter, for each of the two Matches. They are in order, and do not touch.
  std::vector<Range> surely;
  std::vector<Range> possibly;
  int32_t min = 0;  // These two are of kRepeat.
  int32_t max = 0;
};

// The error's message says what is wrong with the pattern, or what it has that is not known here.
absl::StatusOr<PatternNode> ParsePattern(const std::string& pattern);

}  // namespace draftd::schema
