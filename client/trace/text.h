// The tokens that benchmarks feed their requests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/trace/token_files.h"

namespace draftd::trace {

// Read as a ring.
class Text {
 public:
  // The traces' conversations, end to end.
  static absl::StatusOr<Text> Read(const std::vector<std::string>& paths);
  // The same for requests that are in memory.
  static Text Of(std::span<const Recording> trace);
  // Ids below 32,000, a few of them common, with copies of recent stretches. Always the same.
  static Text MadeUp();
  // One token again and again, and then a new one: the longest walk that a suffix automaton can be
  // made to take.
  static Text WorstCase(size_t repeats);

  // Each of `rows` requests reads from a place of its own.
  Tokens Slice(int row, int rows, size_t offset, size_t count) const;

 private:
  Tokens tokens_;
  bool spread_ = true;
};

}  // namespace draftd::trace
