// Keeps a corpus's counts in step with its text.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <stop_token>

#include "kernels/backend/backend.h"
#include "kernels/blend/count_table.h"
#include "server/corpus/text.h"
#include "server/schedule/indexer.h"
#include "server/schedule/shared_source.h"

namespace draftd {

// The lines of a text that its counts cover: all but a few at each end. They are chosen by the
// text's contents, so the same text has the same counts after a restart and on another daemon. They
// stay the same while a little text comes and goes.
struct CountedLines {
  // A text of fewer lines has no counts. Its index sees nearly all that they would.
  static constexpr size_t kLeastText = 4096;

  // It reads up to half of the text, and usually a hundredth.
  static CountedLines Of(const CorpusText& text);
  // Whether Of would choose these again, for what the text has become. It reads nothing.
  bool StillFit(const CorpusText& text) const;

  uint64_t begin = 0;
  uint64_t end = 0;
  size_t stride = 0;  // end - begin is a multiple of it.
};

// Counts are built anew in the background when their lines no longer fit the text. The old ones
// serve until then, but never after any of their text has left. They take only free memory, and
// drafts do without them if there is too little. Not thread-safe.
class CorpusCounts {
 public:
  struct Table {
    std::shared_ptr<const blend::CountTable> counts;
    CountedLines lines;
  };
  using Build = Indexer::Job<Table>;

  CorpusCounts(Backend& backend, Indexer& counter, MemoryBudget& budget)
      : backend_(backend), counter_(counter), budget_(budget) {}
  ~CorpusCounts() { Drop(); }

  // Puts a finished build to use, or returns its error, and starts one if that is due.
  absl::Status Update(const CorpusText& text);
  // For a batch, which keeps them alive.
  blend::CountsView Share(SharedWork& batch) const;
  // Gives back all their memory, and returns whether they had any. A build stops soon after.
  bool Drop();

  // Null if there is none.
  const std::shared_ptr<Build>& build() const { return build_; }
  // What they are charged, and a build too.
  size_t bytes() const { return table_charge_.bytes() + build_charge_.bytes(); }

 private:
  absl::Status FinishBuild();
  absl::Status StartBuild(const CorpusText& text);

  Backend& backend_;
  Indexer& counter_;
  MemoryBudget& budget_;
  Table table_;
  MemoryBudget::Charge table_charge_;
  std::shared_ptr<Build> build_;
  MemoryBudget::Charge build_charge_;
  std::stop_source stop_build_{std::nostopstate};
  std::chrono::steady_clock::time_point retry_at_;
};

}  // namespace draftd
