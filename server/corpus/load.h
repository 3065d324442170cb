// A load: documents on their way into a corpus, which get there together or not at all.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "server/corpus/memory.h"

namespace draftd {

// CorpusStore begins it and commits it. Not thread-safe.
class CorpusLoad {
 public:
  // One that is `restoring` a snapshot may use all the memory on its way, since no request needs
  // any yet.
  CorpusLoad(CorpusKey key, CorpusMemory& memory, MemoryBudget& budget, size_t max_lines,
             bool restoring)
      : key_(std::move(key)),
        memory_(memory),
        budget_(budget),
        max_lines_(max_lines),
        restoring_(restoring) {}

  // Both check the tokens. RESOURCE_EXHAUSTED once the load is larger than a corpus can be, since
  // the corpus could not keep all of it.
  absl::Status Add(const Passage& passage, int64_t vocab_size);
  absl::Status Add(std::span<const blend::Line> lines);

  // For a snapshot, which holds published lines too. A commit marks all of its lines by itself.
  absl::Status MarkLoaded(size_t lines, const Stamp& stamp) {
    return text_.MarkLoaded(lines, stamp);
  }

  static bool IsValid(const blend::Line& line);

  // For a load that other daemons share. The corpus notes it together with the text.
  void set_stamp(const Stamp& stamp) { stamp_ = stamp; }
  const std::optional<Stamp>& stamp() const { return stamp_; }
  const CorpusKey& key() const { return key_; }
  const CorpusText& text() const { return text_; }

 private:
  friend class CorpusStore;

  absl::Status Admit(size_t lines);

  const CorpusKey key_;
  CorpusMemory& memory_;
  MemoryBudget& budget_;
  const size_t max_lines_;
  const bool restoring_;
  MemoryBudget::Charge charge_;
  CorpusText text_;
  std::optional<Stamp> stamp_;
  std::atomic<bool> dropped_ = false;  // Whether its corpus has been, since it began.
};

}  // namespace draftd
