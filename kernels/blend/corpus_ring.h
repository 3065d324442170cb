// The owner of a corpus's newest lines and their index, in a back end's memory.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "kernels/blend/index_builder.h"
#include "kernels/runtime/buffer.h"

namespace draftd::blend {

struct Line {
  Token tokens[kLineTokens];
  Tag tag;
};

// Its size is fixed: each line fed to a full ring overwrites the oldest. Not thread-safe.
class CorpusRing {
 public:
  static constexpr size_t kBytesPerLine =
      sizeof(Line) + IndexView::WordsFor(kLineTokens) * sizeof(uint32_t);

  // Takes all the memory that a ring of `capacity` lines will need. Fill must come next.
  static absl::StatusOr<std::unique_ptr<CorpusRing>> Allocate(Heap heap, size_t capacity);
  // Stores and indexes line(0) to line(count - 1), the first of them at position `begin`. It takes
  // time in proportion to them, and runs beside the batches.
  absl::Status Fill(IndexBuilder& builder, Position begin, size_t count,
                    absl::FunctionRef<const Line&(size_t)> line);

  // As it is once the feeds made so far have run.
  SourceView view() const;
  // Gives the line its place. The feed must then run, in a batch with at most capacity() of them.
  Feed MakeFeed(const Line& line);

  size_t capacity() const { return tags_.capacity(); }
  size_t bytes() const { return tokens_.bytes() + tags_.bytes() + words_.bytes(); }

 private:
  explicit CorpusRing(Heap heap) : tokens_(heap), tags_(heap), words_(heap) {}

  Buffer<Token> tokens_;
  Buffer<Tag> tags_;
  Buffer<uint32_t> words_;
  Position first_ = 0;  // The first position that it ever held.
  Position end_ = 0;
  Token last_tokens_[kLongestOrder] = {kSeparator, kSeparator, kSeparator, kSeparator};
};

}  // namespace draftd::blend
