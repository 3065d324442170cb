// What a request keeps from step to step for the blend policy, beside its replica.
#pragma once

#include <optional>

#include "server/engine/corpus/link.h"
#include "server/engine/draft_pace.h"
#include "server/engine/resources.h"
#include "server/engine/step.h"

namespace draftd {

// Not thread-safe.
class BlendState {
 public:
  static absl::StatusOr<BlendState> Create(Resources& resources, MemoryBudget* budget,
                                           const Open& open);
  absl::StatusOr<BlendState> Fork(int32_t length) const;

  // Fills its part of a row that drafts. The batcher adds the corpus.
  absl::Status Bind(float draft_cost, Row& row) {
    DRAFTD_RETURN_IF_ERROR(trail_.ReserveExactly(1 + RoundUp<size_t>(row.max_draft, 16)));
    row.blend.trail = trail_.data();
    pace_.Advance(row.length - row.prompt_begin);
    row.blend.min_probability = pace_.BeginDraft(draft_cost);
    if (link_) row.blend.tag = link_->tag();
    return absl::OkStatus();
  }
  void Absorb(const Outcome& outcome) { pace_.EndDraft(outcome.draft_length); }

  // Null if the request names no corpus.
  CorpusLink* link() { return link_ ? &*link_ : nullptr; }
  size_t bytes() const { return trail_.bytes(); }

 private:
  explicit BlendState(Buffer<blend::Cursor> trail) : trail_(std::move(trail)) {}

  Buffer<blend::Cursor> trail_;
  DraftPace pace_;
  std::optional<CorpusLink> link_;
};

}  // namespace draftd
