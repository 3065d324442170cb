// The memory that one corpus owns: room for a number of lines, with their index, paid in advance.
#pragma once

#include <cstddef>

#include "kernels/blend/corpus_ring.h"
#include "kernels/runtime/memory_budget.h"

namespace draftd {

// Within its capacity, the memory budget can refuse a corpus nothing. Growing takes only memory
// that is free, and never makes anything else give way. Not thread-safe.
class Capacity {
 public:
  // On the host and the back end together.
  static constexpr size_t kBytesPerLine = sizeof(blend::Line) + blend::CorpusRing::kBytesPerLine;
  // The least headroom gives a corpus room for this many.
  static constexpr size_t kLeastLines = 32;

  Capacity(MemoryBudget& budget, size_t max_lines) : budget_(budget), max_lines_(max_lines) {}

  size_t lines() const { return charge_.bytes() / kBytesPerLine; }
  size_t bytes() const { return charge_.bytes(); }
  // The most lines that the budget would allow now.
  size_t Affordable() const;

  // These two grow to hold `needed` lines, or fail and change nothing. The second also takes up to
  // a quarter more, if that is free, since each growth means a new index.
  absl::Status GrowExactly(size_t needed);
  absl::Status GrowWithHeadroom(size_t needed);
  // The same, but it may end with less than `needed`. It does nothing if so little is free that the
  // gain would not be worth a new index.
  void GrowIfWorthwhile(size_t needed);

  void ShrinkTo(size_t lines) { charge_.Release(/*kept=*/lines * kBytesPerLine); }

 private:
  size_t WithHeadroom(size_t lines) const;

  MemoryBudget& budget_;
  const size_t max_lines_;
  MemoryBudget::Charge charge_;
};

}  // namespace draftd
