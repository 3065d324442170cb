// What a corpus knows of the text that it shares with other daemons. It changes and is saved
// together with the corpus's text, so no line is stored twice, whatever is sent again or restarted.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace draftd {

// Microseconds since 1970.
inline int64_t WallTime() {
  using std::chrono::microseconds;
  return duration_cast<microseconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Where some lines come from. fleet.proto gives the meaning of each field.
struct Stamp {
  bool operator==(const Stamp&) const = default;

  uint64_t writer = 0;
  uint64_t first_line = 0;
  int64_t time = 0;
};

// The last message of a stream that need not be read again.
struct StreamPosition {
  uint64_t stream = 0;
  uint64_t sequence = 0;
};

struct StreamPositions {
  StreamPosition text;
  StreamPosition loads;
};

class StreamPlace {
 public:
  // The number of the writer's next line, as far as this corpus knows.
  uint64_t LinesOf(uint64_t writer) const {
    const auto found = writers_.find(writer);
    return found == writers_.end() ? 0 : found->second.lines;
  }
  // Notes that the corpus has those lines. It remembers the latest 8,192 writers or more.
  void Note(const Stamp& stamp, uint64_t lines) {
    constexpr size_t kKept = 8192;
    writers_[stamp.writer] = {stamp.first_line + lines, ++changes_};
    oldest = std::min(oldest, stamp.time);
    if (writers_.size() <= 2 * kKept) return;
    const auto all = ChangedSince(0);
    for (size_t i = 0; i < all.size() - kKept; ++i) writers_.erase(all[i].first);
  }

  // Counts the calls of Note.
  uint64_t changes() const { return changes_; }
  // The writers that have been noted since then, each with its LinesOf, oldest first.
  std::vector<std::pair<uint64_t, uint64_t>> ChangedSince(uint64_t changes) const {
    std::vector<std::pair<uint64_t, uint64_t>> changed;
    for (const auto& [id, writer] : writers_) {
      if (writer.change > changes) changed.emplace_back(id, writer.lines);
    }
    std::ranges::sort(changed, {},
                      [&](const auto& entry) { return writers_.at(entry.first).change; });
    return changed;
  }

  StreamPositions positions;
  int64_t oldest = 0;  // When the corpus or any of its text was made.

 private:
  struct Writer {
    uint64_t lines = 0;
    uint64_t change = 0;
  };

  absl::flat_hash_map<uint64_t, Writer> writers_;
  uint64_t changes_ = 0;
};

}  // namespace draftd
