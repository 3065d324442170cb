// One sequence that an engine is generating.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device/work.h"
#include "server/engine/blend_state.h"
#include "server/engine/draft_masks.h"
#include "server/engine/history.h"
#include "server/engine/last_draft.h"
#include "server/engine/replicator.h"
#include "server/engine/resources.h"
#include "server/engine/step.h"

namespace draftd {

// What one step wants from a request.
struct DraftCall {
  int32_t max_draft = 0;  // Provisional tokens apart.
  std::span<const Token> provisional;
  float draft_cost = 0;
  DraftMasks masks;
};

// One row of a step's drafts, with its parts of the flat columns.
struct DraftRow {
  const StepInput::Drafts& columns;
  size_t index;
  std::span<const Token> provisional;
  std::span<const uint32_t> masks;
};

// A step's Work, while its rows are being filled.
struct WorkFilling {
  Work& work;
  int32_t allowance;         // See Replicator.
  int32_t draft_tokens = 0;  // That the rows need room for.
};

struct RequestInfo {
  RequestId id = 0;
  Policy policy = Policy::kUnknown;
  int32_t length = 0;
  int32_t prompt_length = 0;
  int32_t indexed_length = 0;
  int32_t last_match_length = 0;
  Source last_source = Source::kNone;
  size_t host_bytes = 0;
  size_t backend_bytes = 0;
};

// Each call checks its input, and changes nothing if it fails. Not thread-safe.
class Request {
 public:
  static absl::StatusOr<Request> Create(Resources& resources, const Open& open);
  // The two share the work of indexing a long prompt.
  absl::StatusOr<Request> Fork();

  // Whatever part of `tokens` is stored already must be equal, and is not applied again. Adds those
  // of them that the last draft held to `accepted`.
  absl::Status Append(int32_t offset, std::span<const Token> tokens, TokenCounts& accepted);
  absl::Status Truncate(int32_t length);

  // Works out the room that a row of drafts leaves.
  absl::Status PlanDraft(const DraftRow& row, DraftCall& call) const;

  // Fills an empty row of the work, which brings the replica up to date and drafts. While the
  // replica is being built, the row stays empty and its outcome says so.
  absl::Status FillRow(const DraftCall& call, size_t index, WorkFilling& filling);
  // Takes in what the batch did with that row.
  void Absorb(const Work& work, size_t index);
  // Forgets all that a failed batch may have touched.
  void Discard();

  // Null if it names no corpus.
  CorpusLink* link() { return blend_ ? blend_->link() : nullptr; }

  // Whether the replica has caught up with the history, and no other is being built.
  bool caught_up() const {
    return !replicator_.building() && replicator_.replica().synced() == history_.text_length();
  }
  void AwaitBuild() { replicator_.AwaitBuild(); }
  Policy policy() const { return options_.policy; }
  const History& history() const { return history_; }
  // Starts loading what a step will read, beyond the object itself.
  void Prefetch() const {
    draftd::Prefetch(history_.text().data() + history_.text_length());
    replicator_.replica().Prefetch();
  }
  // All but the id.
  RequestInfo info() const;

 private:
  Request(Resources& resources, MemoryBudget* budget, const DraftOptions& options,
          int64_t vocab_size, std::vector<Token> forbidden, History history, Replicator replicator);

  Drafter DrafterFor(const DraftCall& call) const;
  absl::Status Bind(const DraftCall& call, Row& row, Outcome& outcome);

  Resources* resources_;
  MemoryBudget* budget_;  // Its tenant's.
  DraftOptions options_;
  int64_t vocab_size_;
  std::vector<Token> forbidden_;  // Sorted.
  History history_;
  Replicator replicator_;
  LastDraft last_draft_;
  std::optional<BlendState> blend_;  // Only under that policy.
  // Holds the replica's place in the budget until the first FillRow.
  MemoryBudget::Charge admission_;
  int32_t last_match_length_ = 0;
  Source last_source_ = Source::kNone;
};

}  // namespace draftd
