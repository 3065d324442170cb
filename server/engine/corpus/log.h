// A corpus's lines on the host. This copy is the truth: the back end's ring is rebuilt from it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "kernels/blend/corpus_ring.h"
#include "kernels/device/buffer.h"

namespace draftd {

// Text to add to a corpus.
struct Passage {
  size_t lines() const;

  // What came before. Its end is stored so that matches can reach back into it, and is not indexed.
  std::span<const Token> context;
  std::span<const Token> tokens;
  blend::Tag tag = blend::kDocumentTag;
};

// Lines are numbered from the first ever added, and never change. A copy shares them, so it is a
// cheap snapshot that another thread may read; only one of the copies may be appended to.
class CorpusLog {
 public:
  explicit CorpusLog(Heap host) : heap_(host) {}

  // Changes nothing if it fails.
  absl::Status Append(const Passage& passage);
  // Appends the live lines of `other`, without copying them.
  void Splice(CorpusLog other);
  void KeepNewest(size_t lines);

  // The text again, as passages of a bounded size. Stops at the first error, and returns it.
  absl::Status ForEachPassage(const std::function<absl::Status(const Passage&)>& visit) const;

  const blend::Line& line(uint64_t number) const;
  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  size_t size() const { return end_ - begin_; }
  size_t bytes() const;

 private:
  struct Block {
    std::shared_ptr<Buffer<blend::Line>> storage;
    blend::Line* lines;  // From number `begin`.
    uint64_t begin;
  };

  // The lines that the blocks hold or have room for.
  uint64_t room_end() const;

  Heap heap_;
  std::deque<Block> blocks_;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace draftd
