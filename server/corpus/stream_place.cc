#include "server/corpus/stream_place.h"

#include <algorithm>

namespace draftd {

uint64_t StreamPlace::LinesOf(uint64_t writer) const {
  const auto found = writers_.find(writer);
  return found == writers_.end() ? 0 : found->second.lines;
}

void StreamPlace::Note(const Stamp& stamp, uint64_t lines) {
  constexpr size_t kKept = 8192;
  writers_[stamp.writer] = {stamp.first_line + lines, ++changes_};
  oldest = std::min(oldest, stamp.time);
  if (writers_.size() <= 2 * kKept) return;
  const auto all = ChangedSince(0);
  for (size_t i = 0; i < all.size() - kKept; ++i) writers_.erase(all[i].first);
}

std::vector<std::pair<uint64_t, uint64_t>> StreamPlace::ChangedSince(uint64_t changes) const {
  std::vector<std::pair<uint64_t, uint64_t>> changed;
  for (const auto& [id, writer] : writers_) {
    if (writer.change > changes) changed.emplace_back(id, writer.lines);
  }
  std::ranges::sort(changed, {},
                    [&](const auto& entry) { return writers_.at(entry.first).change; });
  return changed;
}

}  // namespace draftd
