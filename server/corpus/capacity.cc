#include "server/corpus/capacity.h"

#include <algorithm>
#include <utility>

#include "server/corpus/counts.h"

namespace draftd {

absl::Status Capacity::GrowExactly(size_t needed) {
  if (needed <= lines()) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(auto more, budget_.TakeIfFree((needed - lines()) * kBytesPerLine,
                                                        MemoryBudget::Purpose::kCorpus));
  charge_.Add(std::move(more));
  return absl::OkStatus();
}

absl::Status Capacity::GrowWithHeadroom(size_t needed) {
  DRAFTD_RETURN_IF_ERROR(GrowExactly(needed));
  GrowExactly(std::min(WithHeadroom(needed), Affordable())).IgnoreError();
  return absl::OkStatus();
}

void Capacity::GrowIfWorthwhile(size_t needed) {
  const size_t wanted = WithHeadroom(needed);
  const size_t granted = std::min(wanted, Affordable());
  if (granted == wanted || granted > lines() + lines() / 16) GrowExactly(granted).IgnoreError();
}

size_t Capacity::WithHeadroom(size_t lines) const {
  // The size of an index decides which contexts share a bucket, and so changes drafts a little. So
  // the same text always gets the same size, from just below where counts begin. A smaller corpus
  // has only its index to go by, and a fixed size could crowd out its oldest text.
  constexpr size_t kFixedAbove = 4000;
  static_assert(kFixedAbove < CountedLines::kLeastText);
  size_t size = std::max(kLeastLines, lines + lines / 4);
  if (size > kFixedAbove) {
    for (size = kLeastLines; size < lines;) size += size / 4;
  }
  return std::min(max_lines_, size);
}

size_t Capacity::Affordable() const {
  return lines() + budget_.Room(MemoryBudget::Purpose::kCorpus) / kBytesPerLine;
}

}  // namespace draftd
