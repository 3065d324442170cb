#include "server/step/grammar_rows.h"

#include <algorithm>
#include <numeric>

#include "server/grammar/masks.h"
#include "server/request/grammar_tracker.h"
#include "server/step/grammar_draft.h"

namespace draftd {
namespace {

// Trips through a batch after a step's first.
constexpr int kMaxRedrafts = 3;
// How long a step that does not wait may spend on output that its matchers have yet to see.
constexpr std::chrono::microseconds kCatchUpTime(500);
// How much longer than one grammar may take a step waits for all of its own.
constexpr std::chrono::seconds kSpareWait(5);

}  // namespace

GrammarRows::GrammarRows() = default;
GrammarRows::~GrammarRows() = default;

void GrammarRows::Constrain(StepRows& all, Resources& resources, const StepInput& step,
                            StepTimes& times) {
  // A request cannot go into another batch before it knows what this one did.
  all.ApplyResults();
  all.work.nodes.resize(all.work.drafts.size());
  Follow(all, resources, step);
  BeginDrafts(all);
  for (int round = 0; round < kMaxRedrafts && Redraft(all, resources, step, times);) ++round;
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (!rows_[i].drafts || !all.planned[rows_[i].index].status.ok()) continue;
    drafts_[i].Write(all.work, rows_[i].index);
  }
  all.ApplyBudgets();
  for (const GrammarRow& row : rows_) {
    // Even under an exact policy its tokens come from several places now, which takes nodes to say.
    if (row.drafts) all.work.rows[row.index].method = Method::kBlend;
  }
}

void GrammarRows::Follow(const StepRows& all, const Resources& resources, const StepInput& step) {
  const auto now = std::chrono::steady_clock::now();
  const auto deadline =
      step.wait ? now + resources.limits.grammar_time + kSpareWait : now + kCatchUpTime;
  for (GrammarRow& row : rows_) {
    const StepRows::Planned& planned = all.planned[row.index];
    if (!planned.status.ok()) continue;
    if (step.wait) row.tracker->AwaitCompiled(deadline);
    const std::span<const Token> output = planned.request->history().output();
    row.matcher = row.tracker->Follow(output, deadline);
    row.output_length = static_cast<int32_t>(output.size());
  }
}

void GrammarRows::BeginDrafts(StepRows& all) {
  if (drafts_.size() < rows_.size()) drafts_.resize(rows_.size());
  for (size_t i = 0; i < rows_.size(); ++i) {
    GrammarRow& row = rows_[i];
    if (row.matcher == nullptr || all.work.rows[row.index].method == Method::kNone) continue;
    row.drafts = row.may_redraft =
        std::ranges::all_of(all.planned[row.index].params.provisional,
                            [&](Token token) { return row.matcher->Push(token); });
    if (row.drafts) {
      drafts_[i].Begin(*row.matcher, all.work, row.index);
    } else {
      all.work.outcomes[row.index] = {};
    }
  }
}

bool GrammarRows::Redraft(StepRows& all, Resources& resources, const StepInput& step,
                          StepTimes& times) {
  again_.planned.clear();
  again_rows_.clear();
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (!rows_[i].may_redraft) continue;
    StepRows::Planned planned = all.planned[rows_[i].index];
    rows_[i].may_redraft = drafts_[i].PlanRedraft(planned.params);
    if (!rows_[i].may_redraft) continue;
    again_.planned.push_back(std::move(planned));
    again_rows_.push_back(i);
  }
  if (again_rows_.empty()) return false;
  again_.RunOnce(resources, {.timed = step.timed}, times);
  again_.ApplyResults();
  for (size_t place = 0; place < again_rows_.size(); ++place) {
    // A row that fails here keeps the draft that it has.
    const size_t i = again_rows_[place];
    rows_[i].may_redraft = again_.planned[place].status.ok();
    if (rows_[i].may_redraft) drafts_[i].AddRedraft(again_.work, place);
  }
  return true;
}

void GrammarRows::WriteTo(const StepRows& all, const StepInput::Drafts& drafts,
                          StepOutput& output) {
  if (drafts.want_masks) {
    output.mask_counts.resize(drafts.ids.size());
    output.mask_words.resize(drafts.ids.size());
  }
  for (const GrammarRow& row : rows_) {
    const auto report = [&](absl::Status cause) {
      output.grammar_errors.push_back({Section::kDrafts, static_cast<int32_t>(row.index),
                                       drafts.ids[row.index], std::move(cause)});
    };
    if (drafts.want_masks && row.matcher != nullptr) {
      if (absl::Status status = WriteMasks(row, all, output); !status.ok()) {
        report(std::move(status));
      }
    }
    row.tracker->Check();
    if (absl::Status error = row.tracker->TakeError(); !error.ok()) report(std::move(error));
  }
  std::ranges::sort(output.dead_ends);
}

absl::Status GrammarRows::WriteMasks(const GrammarRow& row, const StepRows& all,
                                     StepOutput& output) {
  DRAFTD_RETURN_IF_ERROR(row.matcher->refusal());
  // The provisional tokens and the draft, as one tree.
  const std::span<const Token> provisional = all.planned[row.index].params.provisional;
  const auto first = static_cast<int32_t>(provisional.size());
  std::vector<Token> tokens(provisional.begin(), provisional.end());
  std::vector<int32_t> parents(first);
  std::iota(parents.begin(), parents.end(), -1);
  const int32_t begin = all.work.rows[row.index].draft_begin;
  for (int32_t i = 0; i < all.work.outcomes[row.index].draft_length; ++i) {
    tokens.push_back(all.work.drafts[begin + i]);
    parents.push_back(first + all.work.nodes[begin + i].parent);
  }
  const size_t before = output.masks.size();
  const int32_t words = row.matcher->vocabulary().mask_words();
  const size_t added = (1 + tokens.size()) * words;
  DRAFTD_RETURN_IF_ERROR(grammar::CheckMaskWords(before + added));
  output.masks.resize(before + added);
  row.matcher->Rewind(row.output_length);
  const bool dead_end =
      grammar::FillTreeMasks(*row.matcher, tokens, parents, std::span(output.masks).last(added));
  if (!row.tracker->Check()) {
    output.masks.resize(before);
    return absl::OkStatus();
  }
  output.mask_counts[row.index] = static_cast<int32_t>(1 + tokens.size());
  output.mask_words[row.index] = words;
  if (dead_end) output.dead_ends.push_back(static_cast<int32_t>(row.index));
  return absl::OkStatus();
}

}  // namespace draftd
