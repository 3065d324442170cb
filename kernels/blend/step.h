// One row's turn with blend: index the new tokens, then grow a draft by one query per token.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// Shared by the team. Query q is made after the context (q = 0), or after the draft's token q - 1.
struct StepState {
  QueryState query;
  int32_t logits[kOptions];

  Token contexts[kMaxDraftTokens][kContextTokens];
  Cursor cursors[kMaxDraftTokens];  // After each query.
  // Each query's candidates. An offer's weight is its path's probability plus one, or zero if it is
  // not to be had.
  Ballot offers[kMaxDraftTokens * kOptions];
  uint32_t origins[kMaxDraftTokens * kOptions];
  int32_t first_lengths[kCandidates];  // Of the match behind each candidate of the first query.
  int32_t depths[kMaxDraftTokens];     // Of each query: the draft tokens in its context.
  // Of the next query.
  int32_t depth;
  uint32_t path_probability;
  bool finished;
};

// Every method is called by the whole team.
template <typename Team>
class RowStep {
 public:
  DRAFTD_HD RowStep(const BatchView& batch, const Row& row, Outcome& outcome, StepState& state)
      : batch_(batch), row_(row), outcome_(outcome), state_(state) {}

  // `scorer.Score(query_state, logits)` gives each option its logit, as of the team's next barrier.
  template <typename Scorer>
  DRAFTD_HD void Run(const Scorer& scorer) {
    if (!Begin()) return;
    for (int number = 0; !state_.finished; ++number) {
      Query<Team>(state_.query, NextQuery()).Run(state_.cursors[number]);
      scorer.Score(state_.query, state_.logits);
      Team::Sync();
      Extend(number);
    }
  }

  // The parts of Run, for a caller that has rows take turns. This one returns whether it drafts.
  DRAFTD_HD bool Begin() {
    const bool drafts = row_.method == Method::kBlend;
    if (drafts && Team::Takes(Team::kGroups - 1)) Start();
    IndexNewTokens();
    return drafts;
  }

  DRAFTD_HD QuerySettings NextQuery() const {
    return {MaskAt(batch_, row_, state_.depth), row_.blend.tag,
            row_.context_length() + state_.depth, row_.output_begin};
  }

  // Takes in query `number`, once it has been scored.
  DRAFTD_HD void Extend(int number) {
    if (Team::Takes(0)) {
      Offer(number);
      Choose(number);
    }
    if (Team::Takes(1) && Lanes::index() == 0) {
      row_.blend.trail[1 + number] = state_.cursors[number];
    }
    Query<Team>::FetchGuessedText(state_.query);
    Team::Sync();
  }

 private:
  using Lanes = typename Team::Lanes;

  DRAFTD_HD SourceView OwnSource() const {
    return {
        .tokens = row_.text, .index = row_.blend.index, .end = static_cast<Position>(row_.length)};
  }

  DRAFTD_HD void IndexNewTokens() const {
    const SourceView own = OwnSource();
    if (row_.blend.indexed == 0) {
      for (size_t i = Team::index(); i < own.index.word_count(); i += Team::kCount) {
        own.index.words[i] = 0;
      }
    }
    StoreTokens<Team>(batch_, row_);
    // Lanes of one group take the same kind of job, so that none waits for another's branch.
    for (int job = Team::group(); job < kInsertJobs; job += Team::kGroups) {
      for (int32_t i = row_.blend.indexed + Lanes::index(); i < row_.length; i += Lanes::kCount) {
        RunInsertJob(own, job, i);
      }
    }
    Team::Sync();
  }

  DRAFTD_HD void Start() {
    QueryState& query = state_.query;
    for (int i = Lanes::index(); i < Context::kPadded; i += Lanes::kCount) {
      const int32_t position = row_.context_length() - kContextTokens - Context::kMargin + i;
      const bool real = i >= Context::kMargin && position >= row_.prompt_begin &&
                        position < row_.context_length();
      query.context.padded[i] = real ? ContextToken(batch_, row_, position) : kNothing;
    }
    if (Lanes::index() != 0) return;
    query.sources[kOwn] = OwnSource();
    query.sources[kCorpus] = row_.blend.corpus;
    query.cursor = row_.blend.resume < 0 ? Cursor{} : row_.blend.trail[row_.blend.resume];
    row_.blend.trail[0] = query.cursor;
    Rearm(kCertain, 0);
    state_.finished = false;
  }

  DRAFTD_HD void Rearm(uint32_t path_probability, int32_t depth) {
    state_.path_probability = path_probability;
    state_.depth = depth;
    state_.query.occurrence_count = state_.query.token_count = 0;
  }

  // Puts the query's candidates on offer, and keeps its context for their own queries.
  DRAFTD_HD void Offer(int number) {
    const QueryState& query = state_.query;
    const int candidates = query.candidate_count();
    const Softmax<Lanes> softmax(state_.logits, candidates);
    for (int i = Lanes::index(); i < kOptions; i += Lanes::kCount) {
      Ballot offer = {};
      if (i < candidates && state_.depth < row_.max_depth) {
        const Token token = query.candidates[i];
        const uint32_t probability =
            state_.path_probability * softmax.Probability(state_.logits[i]) / kCertain;
        const bool matches = number > 0 || NoteMatch(i);
        if (matches && probability >= row_.blend.min_probability && token <= row_.blend.max_token &&
            MayDraft(batch_, row_, token)) {
          offer = {token, probability + 1};
          state_.origins[number * kOptions + i] = OriginOf(query.tallies[i]);
        }
      }
      state_.offers[number * kOptions + i] = offer;
    }
    for (int i = Lanes::index(); i < kContextTokens; i += Lanes::kCount) {
      state_.contexts[number][i] = query.context.padded[Context::kMargin + i];
    }
    WriteOnce<Lanes>(state_.depths[number], state_.depth);
  }

  // Notes the match behind a first token, and returns whether it is long enough. With no minimum
  // asked for, a token that only an anchor proposes needs none.
  DRAFTD_HD bool NoteMatch(int candidate) {
    const auto length = static_cast<int32_t>(state_.query.tallies[candidate].longest());
    state_.first_lengths[candidate] = length;
    return row_.min_match == 1 || length >= row_.min_match;
  }

  DRAFTD_HD uint32_t OriginOf(const Tally& tally) const {
    const SourceTally& own = tally.sources[kOwn];
    return own.best != 0 && own.longest() == tally.longest()
               ? row_.length - own.best_age()
               : (row_.blend.corpus.end - tally.sources[kCorpus].best_age()) | kInCorpus;
  }

  // Makes the likeliest offer the draft's token `number`, and sets up the query after it.
  DRAFTD_HD void Choose(int number) {
    constexpr uint32_t kPlaceMask = kMaxDraftTokens * kOptions - 1;
    uint32_t best = 0;
    for (int i = (row_.blend.tree ? 0 : number * kOptions) + Lanes::index();
         i < (number + 1) * kOptions; i += Lanes::kCount) {
      best = Max(best, state_.offers[i].weight * (kPlaceMask + 1) + (kPlaceMask - i));
    }
    const uint32_t place = kPlaceMask - (Lanes::Greatest(best) & kPlaceMask);
    const Ballot offer = state_.offers[place];
    const int from = static_cast<int>(place / kOptions);
    if (offer.weight == 0) return WriteOnce<Lanes>(state_.finished, true);

    for (int i = Lanes::index(); i < kContextTokens; i += Lanes::kCount) {
      state_.query.context.padded[Context::kMargin + i] =
          i + 1 < kContextTokens ? state_.contexts[from][i + 1] : offer.token;
    }
    Lanes::Sync();
    if (Lanes::index() != 0) return;
    state_.offers[place].weight = 0;
    state_.query.cursor = state_.cursors[from];
    Rearm(offer.weight - 1, state_.depths[from] + 1);
    state_.finished = number + 1 == row_.max_draft;
    batch_.drafts[row_.draft_begin + number] = offer.token;
    batch_.nodes[row_.draft_begin + number] = {static_cast<int16_t>(from - 1),
                                               static_cast<uint16_t>(offer.weight - 1),
                                               state_.origins[place]};
    outcome_.draft_length = number + 1;
    if (number > 0) return;
    outcome_.match_length = state_.first_lengths[place];
    outcome_.source = SourceAt(row_, state_.origins[place]);
  }

  const BatchView& batch_;
  const Row& row_;
  Outcome& outcome_;
  StepState& state_;
};

}  // namespace draftd::blend
