// Keeps a request's IndexedText close enough behind its History for a batch to close the gap.
#pragma once

#include <memory>

#include "server/request/history.h"
#include "server/request/indexed_text.h"
#include "server/schedule/indexer.h"

namespace draftd {

// A short lag is left to the next batch. For a long one (a prompt, a truncated index) a new
// IndexedText is built on the indexer from a copy of the text, and takes over when it is done. An
// outgrown index is replaced the same way, and serves until then. Not thread-safe.
class IndexUpdater {
 public:
  IndexUpdater(const IndexSpec& spec, Indexer& indexer)
      : spec_(spec), indexer_(&indexer), indexed_(spec) {}

  // Copies the index, or shares the build that is under way.
  absl::StatusOr<IndexUpdater> Clone() const;

  // Whether the request can go into the next batch with no call to Prepare.
  bool keeps_up(const History& history) const {
    return history.text_length() - indexed_.synced() <= kDecodeLag && !build_ && !catching_up_ &&
           !indexed_.outgrown();
  }

  // Returns whether the request can go into the next batch; if not, a build is under way.
  // `allowance` is how many more tokens of lag the step may bring to that batch, and is reduced.
  // After an error it can be called again.
  absl::StatusOr<bool> Prepare(const History& history, int32_t& allowance);

  bool building() const { return build_ != nullptr; }
  // Returns when Prepare has no build to wait for.
  void AwaitBuild();

  void Truncate(int32_t text_length);
  // Forgets an index whose contents are in doubt.
  void Discard() { indexed_ = IndexedText(spec_); }

  const IndexSpec& spec() const { return spec_; }
  IndexedText& indexed() { return indexed_; }
  const IndexedText& indexed() const { return indexed_; }

 private:
  // A lag that one decode step makes. It is never turned away for the allowance.
  static constexpr int32_t kDecodeLag = 64;

  absl::Status StartBuild(const History& history);
  absl::Status TakeBuild(int32_t text_length);

  IndexSpec spec_;
  Indexer* indexer_;
  IndexedText indexed_;
  std::shared_ptr<Indexer::Job<IndexedText>> build_;
  int32_t build_length_ = 0;
  bool catching_up_ = false;  // From a build, until the lag is short again.
  // Doubles with each build that runs out of memory, so that the next is refused before it starts.
  size_t estimate_factor_ = 1;
};

}  // namespace draftd
