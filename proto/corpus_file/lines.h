// A corpus's text as the daemon stores it, and the way from there back to documents.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd {

// Takes each message of a corpus in turn. The last has `commit`.
using CorpusSink = std::function<absl::Status(const v1::LoadRequest&)>;

// Each passage starts a new line, with a separator first. Separators fill up its last line.
struct StoredLine {
  static constexpr size_t kTokens = 32;
  static constexpr int32_t kSeparator = -1;

  int32_t tokens[kTokens];
  uint32_t indexed;  // 0 for a line that only holds the context of the passage after it, or else 1.
};

// A passage is cut into several documents once it has this many tokens, so that messages stay
// small. Each further document has the end of the one before as its context.
inline constexpr size_t kLongestDocument = 1 << 18;

// Turns lines into the messages that would load them. Not thread-safe.
class LinesToMessages {
 public:
  // `first` names the corpus. The sink must outlive this.
  LinesToMessages(v1::LoadRequest first, const CorpusSink& sink)
      : message_(std::move(first)), sink_(sink) {}

  // Both return the sink's errors.
  absl::Status Add(const StoredLine& line);
  absl::Status Finish();

 private:
  absl::Status EndDocument();

  v1::LoadRequest message_;
  const CorpusSink& sink_;
  size_t message_tokens_ = 0;
  bool first_line_ = true;
  std::vector<int32_t> context_;
  std::vector<int32_t> tokens_;
};

}  // namespace draftd
