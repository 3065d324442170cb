// A corpus's text on the host. This copy is the truth: the index is rebuilt from it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/blend/corpus_ring.h"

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

// A queue of lines of 32 tokens. Lines are numbered from the first ever added, and never change. A
// copy shares them, so it is cheap and another thread may read it; only one of the copies may be
// added to. A call that fails changes nothing. Whoever owns the text pays for its memory.
class CorpusText {
 public:
  absl::Status Append(const Passage& passage);
  absl::Status Append(std::span<const blend::Line> lines);
  // A long text is shared and not copied, so nothing may be added to `other` afterwards.
  absl::Status Append(const CorpusText& other);
  void KeepNewest(size_t lines);

  const blend::Line& line(uint64_t number) const;
  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  size_t size() const { return end_ - begin_; }

 private:
  struct Block {
    std::shared_ptr<blend::Line[]> lines;
    uint64_t begin;  // The number of lines[0].
    uint64_t end;    // Of the lines that it has room for. The next block may begin before that.
  };

  absl::Status Reserve(size_t lines);
  // One of those that have been reserved.
  blend::Line& AddLine() { return const_cast<blend::Line&>(line(end_++)); }

  std::vector<Block> blocks_;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace draftd
