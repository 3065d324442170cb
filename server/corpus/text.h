// A corpus's text on the host. This copy is the truth: the index is rebuilt from it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/blend/corpus_ring.h"
#include "server/corpus/stream_place.h"

namespace draftd {

// Text to add to a corpus.
struct Passage {
  // How many lines it takes.
  size_t lines() const;

  // What came before. Its end is stored so that matches can reach back into it, and is not indexed.
  std::span<const Token> context;
  std::span<const Token> tokens;
  blend::Tag tag = blend::kDocumentTag;
  // It is the rest of the passage before it, which filled its last line. Its context is not stored.
  bool continues = false;
};

// The lines that one load has added, as far as they are still there.
struct LoadedLines {
  uint64_t begin;
  uint64_t end;
  Stamp stamp;  // Its writer is 0 if the load was never shared.
};

// A queue of lines of 32 tokens, each of which was either loaded or published. A line never
// changes, and its number is never used again. A copy shares the lines, so it is cheap and another
// thread may read it; only one of the copies may be added to. A call that fails changes nothing.
// Whoever owns the text pays for its memory.
class CorpusText {
 public:
  // The first two add published lines. The third keeps each line's kind.
  absl::Status Append(const Passage& passage);
  absl::Status Append(std::span<const blend::Line> lines);
  absl::Status Append(const CorpusText& other);
  // Makes loaded lines of the newest, which must be published ones.
  absl::Status MarkLoaded(size_t lines, const Stamp& stamp);

  void KeepNewest(size_t lines);
  // Whether KeepNewest could take that many lines, and take a loaded one only after all published
  // ones.
  bool HasPublishedFirst(size_t lines) const;
  // The next two give every line a new number, past the old end(). To whatever follows the text, it
  // then looks as if all of it had been replaced.
  //
  // Unless HasPublishedFirst(lines), moves all loaded lines behind the published ones. If the
  // start of the oldest loaded passage has left, it gives up one more token for a separator.
  absl::Status PutPublishedFirst(size_t lines);
  // Removes everything but the loads that were made at that time or later.
  absl::Status KeepLoadsSince(int64_t time);

  // In order.
  std::span<const LoadedLines> loads() const { return loads_; }
  size_t loaded_lines() const { return loaded_lines_; }
  size_t published_lines() const { return size() - loaded_lines_; }
  const blend::Line& line(uint64_t number) const;
  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  size_t size() const { return end_ - begin_; }

 private:
  struct Block {
    std::shared_ptr<blend::Line[]> lines;
    uint64_t begin;  // The number of lines[0].
    uint64_t end;    // Of the lines that it has room for. Only the last block has any to spare.
  };

  // An empty text whose numbers do not meet these.
  CorpusText Successor() const;
  // Both may leave a part of the lines behind if they fail.
  absl::Status AppendPart(const CorpusText& other, uint64_t begin, uint64_t end);
  absl::Status AppendLoads(const CorpusText& other, int64_t since);
  const Block& BlockOf(uint64_t number) const;
  uint64_t room_end() const { return blocks_.empty() ? end_ : blocks_.back().end; }
  // With `exactly`, it adds no room beyond those lines.
  absl::Status Reserve(size_t lines, bool exactly = false);
  // One of those that have been reserved.
  blend::Line& AddLine() { return const_cast<blend::Line&>(line(end_++)); }

  std::vector<Block> blocks_;
  std::vector<LoadedLines> loads_;
  size_t loaded_lines_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace draftd
