// Keeps a request's Replica close enough behind its History for a batch to close the gap.
#pragma once

#include <memory>

#include "server/engine/history.h"
#include "server/engine/indexer.h"
#include "server/engine/replica.h"

namespace draftd {

// A short lag is left to the next batch. For a long one (a prompt, a truncated index) a new replica
// is built on the indexer from a copy of the text, and takes over when it is done. An outgrown
// index is replaced the same way, and serves until then. Not thread-safe.
class Replicator {
 public:
  Replicator(const ReplicaSpec& spec, Indexer& indexer)
      : spec_(spec), indexer_(&indexer), replica_(spec) {}

  // Copies the replica, or shares the build that is under way.
  absl::StatusOr<Replicator> Clone() const;

  // Whether the replica can go into the next batch with no call to Prepare.
  bool keeps_up(const History& history) const {
    return history.text_length() - replica_.synced() <= kDecodeLag && !build_ && !catching_up_ &&
           !replica_.outgrown();
  }

  // Returns whether the replica can go into the next batch; if not, a build is under way.
  // `allowance` is how many more tokens of lag the step may bring to that batch, and is reduced.
  // After an error it can be called again.
  absl::StatusOr<bool> Prepare(const History& history, int32_t& allowance);

  bool building() const { return build_ != nullptr; }
  // Returns when Prepare has no build to wait for.
  void AwaitBuild();

  void Truncate(int32_t text_length);
  // Forgets a replica whose contents are in doubt.
  void Discard() { replica_ = Replica(spec_); }

  Replica& replica() { return replica_; }
  const Replica& replica() const { return replica_; }

 private:
  // A lag that one decode step makes. It is never turned away for the allowance.
  static constexpr int32_t kDecodeLag = 64;

  absl::Status StartBuild(const History& history);
  absl::Status TakeBuild(int32_t text_length);

  ReplicaSpec spec_;
  Indexer* indexer_;
  Replica replica_;
  std::shared_ptr<Indexer::Job<absl::StatusOr<Replica>>> build_;
  int32_t build_length_ = 0;
  bool catching_up_ = false;  // From a build, until the lag is short again.
  // Doubles with each build that runs out of memory, so that the next is refused before it starts.
  size_t estimate_factor_ = 1;
};

}  // namespace draftd
