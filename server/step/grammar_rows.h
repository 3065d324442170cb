// The rows of one step whose requests have a grammar: their further trips through a batch, their
// masks and their errors. Only step_plan.h uses it.
#pragma once

#include <vector>

#include "server/step/step_rows.h"

namespace draftd {

namespace grammar {
class Matcher;
}  // namespace grammar
class GrammarDraft;

// All of it runs on the host, in the step's own thread. So a slow grammar delays no other client,
// and every back end gives the same drafts.
class GrammarRows {
 public:
  GrammarRows();
  ~GrammarRows();

  void Clear() { rows_.clear(); }
  // For a row of drafts whose request has a grammar.
  void Add(size_t row, GrammarTracker& tracker) { rows_.push_back({row, &tracker}); }
  bool empty() const { return rows_.empty(); }

  // Once `all` has run, with its budgets left for this: makes these rows' drafts legal, and then
  // applies the budgets to all rows.
  void Constrain(StepRows& all, Resources& resources, const StepInput& step, StepTimes& times);
  // Adds errors and masks to an output that has the step's drafts.
  void WriteTo(const StepRows& all, const StepInput::Drafts& drafts, StepOutput& output);

 private:
  struct GrammarRow {
    size_t index;  // In the step.
    GrammarTracker* tracker;
    grammar::Matcher* matcher = nullptr;  // Null while the grammar is not in use.
    int32_t output_length = 0;
    bool drafts = false;
    bool may_redraft = false;
  };

  void Follow(const StepRows& all, const Resources& resources, const StepInput& step);
  void BeginDrafts(StepRows& all);
  // One more trip for the rows that want one. Returns whether any did.
  bool Redraft(StepRows& all, Resources& resources, const StepInput& step, StepTimes& times);
  static absl::Status WriteMasks(const GrammarRow& row, const StepRows& all, StepOutput& output);

  std::vector<GrammarRow> rows_;
  std::vector<GrammarDraft> drafts_;  // One for each of them, and more from earlier steps.
  StepRows again_;
  std::vector<size_t> again_rows_;  // For each of its rows, the place in rows_.
};

}  // namespace draftd
