// What a request keeps from step to step for the blend policy, beside its replica.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "kernels/blend/trail.h"
#include "server/engine/corpus/link.h"
#include "server/engine/draft_pace.h"
#include "server/engine/history.h"
#include "server/engine/resources.h"
#include "server/engine/step.h"

namespace draftd {

// Not thread-safe.
class BlendState {
 public:
  static absl::StatusOr<std::unique_ptr<BlendState>> Create(Resources& resources,
                                                            MemoryBudget* budget, const Open& open);
  absl::StatusOr<std::unique_ptr<BlendState>> Fork(int32_t length) const;

  // Fills blend's part of a row that drafts, but for the corpus, which the batcher fills.
  absl::Status Bind(const History& history, std::span<const Token> provisional, float draft_cost,
                    Row& row);
  void Absorb(std::span<const Token> tokens, std::span<const blend::Node> nodes);

  void Truncate(int32_t length);
  // Forgets cursors whose contents are in doubt.
  void Discard() { trail_.Reset(); }

  // Null if the request names no corpus.
  CorpusLink* link() { return link_ ? &*link_ : nullptr; }
  size_t bytes() const { return trail_.bytes(); }

 private:
  explicit BlendState(blend::Trail trail) : trail_(std::move(trail)) {}

  blend::Trail trail_;
  DraftPace pace_;
  std::optional<CorpusLink> link_;
};

}  // namespace draftd
