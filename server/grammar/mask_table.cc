#include "server/grammar/mask_table.h"

#include <algorithm>

namespace draftd::grammar {
namespace {

// Stops counting once it has passed `limit`.
size_t CountDifferences(std::span<const uint32_t> mask, const uint32_t* other, size_t limit) {
  constexpr size_t kBlock = 256;
  uint32_t count = 0;
  for (size_t begin = 0; begin < mask.size() && count <= limit; begin += kBlock) {
    const size_t end = std::min(begin + kBlock, mask.size());
    for (size_t i = begin; i < end; ++i) count += mask[i] != other[i] ? 1 : 0;
  }
  return count;
}

}  // namespace

void MaskTable::Add(std::span<const uint32_t> mask) {
  size_t nearest = wholes.size();
  size_t fewest = mask.size() / 16 + 1;
  for (size_t begin = 0; begin < wholes.size(); begin += mask.size()) {
    const size_t count = CountDifferences(mask, &wholes[begin], fewest);
    if (count >= fewest) continue;
    fewest = count;
    nearest = begin;
  }
  if (nearest == wholes.size()) wholes.insert(wholes.end(), mask.begin(), mask.end());
  const size_t first = changes.size();
  for (uint32_t place = 0; place < mask.size(); ++place) {
    if (mask[place] != wholes[nearest + place]) changes.push_back({place, mask[place]});
  }
  entries.push_back({static_cast<uint32_t>(nearest), static_cast<uint32_t>(first),
                     static_cast<uint32_t>(changes.size() - first)});
}

void MaskTable::Fill(size_t number, std::span<uint32_t> mask) const {
  const Entry& entry = entries[number];
  std::copy_n(&wholes[entry.whole_begin], mask.size(), mask.begin());
  for (const Change& change : std::span(changes).subspan(entry.changes_begin, entry.change_count)) {
    mask[change.place] = change.word;
  }
}

bool MaskTable::Allows(size_t number, Token token) const {
  const Entry& entry = entries[number];
  const auto own = std::span(changes).subspan(entry.changes_begin, entry.change_count);
  const auto place = static_cast<uint32_t>(token) / 32;
  const auto change = std::ranges::find(own, place, &Change::place);
  const uint32_t word = change == own.end() ? wholes[entry.whole_begin + place] : change->word;
  return (word >> token % 32 & 1) != 0;
}

}  // namespace draftd::grammar
