// Keeps a corpus's ring, its copy and index on the back end, in step with its text.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "kernels/backend/backend.h"
#include "server/corpus/text.h"
#include "server/schedule/indexer.h"
#include "server/schedule/shared_source.h"

namespace draftd {

// Batches feed the ring a few lines at a time. When it cannot follow the text that way, or the text
// has outgrown its index, a new one is built on the indexer, and the old one serves until then. A
// ring can always be built again, so nothing here can lose text. Not thread-safe.
class CorpusIndex {
 public:
  // A ring, and which of the text's lines it holds.
  struct Ring {
    std::shared_ptr<blend::CorpusRing> lines;
    uint64_t origin = 0;  // The number of the line at position 0.
    uint64_t end = 0;
  };
  using Build = Indexer::Job<Ring>;

  // The ring is rebuilt with new positions before they pass `max_position`.
  CorpusIndex(Backend& backend, Indexer& indexer, MemoryBudget& budget, uint64_t max_position)
      : backend_(backend), indexer_(indexer), budget_(budget), max_position_(max_position) {}

  // The memory of a ring, which the corpus's Capacity has paid for.
  static absl::StatusOr<std::shared_ptr<blend::CorpusRing>> Allocate(Backend& backend,
                                                                     size_t lines);

  // Whether a build should start now. After one has failed, the answer is no for a second.
  bool NeedsBuild(const CorpusText& text) const;
  // How many lines the ring can take, or the one that is being built. Zero if a build is needed.
  size_t PlannedLines(const CorpusText& text) const;
  // Whether feeds alone can bring the present ring up to date.
  bool Follows(const CorpusText& text) const;
  // Whether later batches see all lines below number `end`, or waiting would not bring that about.
  bool Shows(const CorpusText& text, uint64_t end) const;
  // Whether there is a ring, and memory to keep it while another is built.
  bool ServesDuringBuild() const;

  // Makes way for a new ring. The present one stays if the memory budget has room for both.
  // Returns the build that was under way, if any, for the caller to cancel.
  [[nodiscard]] std::shared_ptr<Build> PrepareBuild();
  // Builds a ring of that many lines, in `allocated` if that is given. Call PrepareBuild first.
  absl::Status StartBuild(const CorpusText& text, size_t lines,
                          std::shared_ptr<blend::CorpusRing> allocated = nullptr);
  // For when no build follows PrepareBuild after all.
  void AbandonBuild() {
    if (!build_) overlap_.Release();
  }
  // Puts a finished build to use, or returns its error. Call it only as a batch begins, so that the
  // ring's sizes do not depend on timing for callers who wait.
  absl::Status FinishBuild(const CorpusText& text);

  // Adds to the batch the feeds that bring the ring up to date, and returns it as it is before
  // them.
  blend::SourceView Feed(const CorpusText& text, SharedWork& batch);

  void DropRing();

  // The number of the line at position 0.
  uint64_t origin() const { return ring_.origin; }
  bool has_ring() const { return ring_.lines != nullptr; }
  // Null if there is none.
  const std::shared_ptr<Build>& build() const { return build_; }
  // What is charged beyond the Capacity, for a ring that is being replaced.
  size_t overlap_bytes() const { return overlap_.bytes(); }

 private:
  size_t ring_lines() const { return ring_.lines ? ring_.lines->capacity() : 0; }
  bool NearsOverflow(const Ring& ring, const CorpusText& text) const;
  bool BackingOff() const { return std::chrono::steady_clock::now() < retry_at_; }
  absl::Status Fail(absl::Status cause);

  Backend& backend_;
  Indexer& indexer_;
  MemoryBudget& budget_;
  const uint64_t max_position_;
  Ring ring_;
  MemoryBudget::Charge overlap_;
  std::shared_ptr<Build> build_;
  size_t build_lines_ = 0;
  // The build is done, but lacks lines that the present ring was fed meanwhile. It gets the feeds
  // until it has them, so that no text which drafts could see is hidden again.
  bool catching_up_ = false;
  std::chrono::steady_clock::time_point retry_at_;
};

}  // namespace draftd
