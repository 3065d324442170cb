// A corpus's counts: how they are made on the host, and their owner in a back end's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "kernels/batch/count_layout.h"
#include "kernels/runtime/buffer.h"

namespace draftd::blend {

// Marks a token of a text that is only context for later ones, since it is counted elsewhere.
constexpr Token AsContext(Token token) {
  return token < Follower::kTokenLimit ? -2 - token : kSeparator;  // A separator stays one.
}

// For large arrays that have been paid for. Unlike a vector's, its memory has huge pages.
inline Heap ScratchHeap() { return {&HostMemory(), &MemoryBudget::Unlimited()}; }

// Counts what follows each context of `text`, which holds tokens, separators and AsContext tokens.
// The result depends on nothing else. Where more contexts hash to a set than it holds, those with
// the most evidence stay. CANCELLED soon after `stop` is requested.
//
// A follower counts once for each different context of the next length that it follows, as in
// Kneser-Ney smoothing. So text that is repeated whole counts many times only at the longest.
absl::StatusOr<std::vector<CountSet>> CountFollowers(std::span<const Token> text, size_t set_count,
                                                     const std::stop_token& stop = {});

class CountTable {
 public:
  // What the table of a text of that many tokens takes.
  static size_t BytesFor(size_t tokens);
  // The most host memory that it takes to build, the text's included.
  static size_t ScratchBytesFor(size_t tokens);

  // `text` and `stop` are as for CountFollowers. It runs beside the batches.
  static absl::StatusOr<std::shared_ptr<CountTable>> Build(Heap heap, std::span<const Token> text,
                                                           const std::stop_token& stop = {});

  const CountsView& view() const { return view_; }

 private:
  explicit CountTable(Buffer<std::byte> bytes) : bytes_(std::move(bytes)) {}

  Buffer<std::byte> bytes_;
  CountsView view_;
};

}  // namespace draftd::blend
