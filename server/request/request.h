// A request: one sequence that an engine is generating, with all that the daemon keeps for it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend/work.h"
#include "server/core/step.h"
#include "server/corpus/handle.h"
#include "server/request/draft_masks.h"
#include "server/request/explanation.h"
#include "server/request/head_forecasts.h"
#include "server/request/history.h"
#include "server/request/index_updater.h"
#include "server/request/last_draft.h"
#include "server/request/request_forecasts.h"
#include "server/request/resources.h"

namespace draftd {

class GrammarTracker;

// What one step wants from a request, once that has been checked.
struct DraftParams {
  int32_t max_draft = 0;  // Provisional tokens apart.
  std::span<const Token> provisional;
  float draft_cost = 0;
  DraftMasks masks;
};

// One row of a step's drafts as the caller sent it, with its parts of the flat columns.
struct AskedDraft {
  const StepInput::Drafts& columns;
  size_t index;
  std::span<const Token> provisional;
  std::span<const uint32_t> masks;
};

// A step's Work, while its rows are being filled.
struct WorkFilling {
  Work& work;
  int32_t allowance;         // See IndexUpdater.
  int32_t draft_tokens = 0;  // That the rows need room for.
};

struct RequestInfo {
  RequestId id = 0;
  PolicyId policy = PolicyId::kUnknown;
  int32_t length = 0;
  int32_t prompt_length = 0;
  int32_t indexed_length = 0;
  int32_t last_match_length = 0;
  Source last_source = Source::kNone;
  size_t host_bytes = 0;
  size_t backend_bytes = 0;
  std::string name;
};

// Each call checks its input, and changes nothing if it fails. Not thread-safe.
class Request {
 public:
  static absl::StatusOr<Request> Create(Resources& resources, const Open& open);
  // The two share the work of indexing a long prompt. The fork has no forecasts.
  absl::StatusOr<Request> Fork();
  Request(Request&&) noexcept;
  Request& operator=(Request&&) noexcept;
  ~Request();

  // Whatever part of `tokens` is stored already must be equal, and is not applied again. Adds those
  // of them that the last draft held to the output's counts.
  absl::Status Append(int32_t offset, std::span<const Token> tokens, StepOutput& output);
  // For the next row to carry. The tokens that the pass led to must have been appended.
  absl::Status TakeForecasts(const ForwardPass& pass, ForecastCounts& counts);
  // For the drafts that follow, until the next.
  absl::Status TakeHeadForecasts(const ForwardPass& pass, ForecastCounts& counts);
  absl::Status Truncate(int32_t length);

  // Works out the room that a row of drafts leaves.
  absl::Status PlanDraft(const AskedDraft& row, DraftParams& params) const;

  // Fills an empty row of the work, which brings the index up to date and drafts. While the
  // index is being built, the row stays empty and its outcome says so.
  absl::Status FillRow(const DraftParams& params, size_t index, WorkFilling& filling);
  // Takes in what the batch did with that row.
  void ApplyResult(const Work& work, size_t index);
  // Takes in what became of that row's draft, if it was changed after ApplyResult.
  void NoteSentDraft(const Work& work, size_t index);
  // Forgets all that a failed batch may have touched.
  void DiscardIndex();

  // Null if it names no corpus.
  CorpusHandle* corpus() { return corpus_ ? &*corpus_ : nullptr; }
  // Null if it has no grammar.
  GrammarTracker* grammar() { return grammar_.get(); }

  // Whether the index has caught up with the history, and no other is being built.
  bool caught_up() const {
    return !updater_.building() && updater_.indexed().synced() == history_.text_length();
  }
  void AwaitBuild() { updater_.AwaitBuild(); }
  PolicyId policy() const { return options_.policy; }
  const History& history() const { return history_; }
  // Starts loading what a step will read, beyond the object itself.
  void Prefetch() const {
    draftd::Prefetch(history_.text().data() + history_.text_length());
    draftd::Prefetch(state_.get());
    updater_.indexed().Prefetch();
  }
  // The engine's own id for it. Empty if the open had none, and in a fork.
  const std::string& name() const { return name_; }
  // All but the id and the name.
  RequestInfo info() const;
  // All but the client and the name.
  Explanation Explain(size_t last_tokens);

 private:
  Request(Resources& resources, const DraftOptions& options, int64_t vocab_size,
          std::vector<Token> forbidden, History history, IndexUpdater updater);

  absl::Status PrepareRow(const DraftParams& params, Row& row, Outcome& outcome);

  Resources* resources_;
  const Policy* policy_;
  DraftOptions options_;
  int64_t vocab_size_;
  std::vector<Token> forbidden_;  // Sorted.
  History history_;
  IndexUpdater updater_;
  LastDraft last_draft_;
  std::unique_ptr<DraftState> state_;            // Null for a policy with none.
  std::unique_ptr<RequestForecasts> forecasts_;  // Null until it is sent some.
  std::unique_ptr<HeadForecasts> head_;          // The same.
  std::optional<CorpusHandle> corpus_;
  std::unique_ptr<GrammarTracker> grammar_;
  MemoryBudget::Charge own_charge_;  // For this object and its small parts.
  // Holds the index's place in the budget until the first FillRow.
  MemoryBudget::Charge admission_;
  int32_t last_match_length_ = 0;
  Source last_source_ = Source::kNone;
  std::string name_;
};

}  // namespace draftd
