// The tokens that benchmarks feed their requests.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/status_macros.h"
#include "tools/trace/token_files.h"

namespace draftd::bench {

// The traces' conversations, end to end, read as a ring.
class Text {
 public:
  static absl::StatusOr<Text> Read(const std::vector<std::string>& paths) {
    Text text;
    for (const std::string& path : paths) {
      DRAFTD_ASSIGN_OR_RETURN(const auto trace, trace::ReadTrace(path));
      // A turn takes the place of the turn that it continues.
      std::vector<trace::Tokens> conversations;
      for (const trace::Recording& recording : trace) {
        auto found = std::ranges::find_if(conversations, [&](const trace::Tokens& earlier) {
          return std::ranges::mismatch(earlier, recording.prompt).in1 == earlier.end();
        });
        trace::Tokens& tokens =
            found == conversations.end() ? conversations.emplace_back() : *found;
        tokens = recording.prompt;
        tokens.insert(tokens.end(), recording.response.begin(), recording.response.end());
      }
      for (const auto& tokens : conversations) {
        text.tokens_.insert(text.tokens_.end(), tokens.begin(), tokens.end());
      }
    }
    return text;
  }

  // One token again and again, and then a new one: the longest walk that a suffix
  // automaton can be made to take.
  static Text WorstCase(size_t repeats) {
    Text text;
    text.tokens_.resize(repeats + 1);
    text.tokens_.back() = 1;
    text.spread_ = false;
    return text;
  }

  // Each of `rows` requests reads from a place of its own.
  trace::Tokens Slice(int row, int rows, size_t offset, size_t count) const {
    const size_t begin = (spread_ ? tokens_.size() / rows * row : 0) + offset;
    trace::Tokens slice(count);
    for (size_t i = 0; i < count; ++i) slice[i] = tokens_[(begin + i) % tokens_.size()];
    return slice;
  }

 private:
  trace::Tokens tokens_;
  bool spread_ = true;
};

}  // namespace draftd::bench
