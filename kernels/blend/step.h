// One row's turn with blend: take in its new tokens and forecasts, then grow a draft by one query
// per token.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/forecast_filing.h"
#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// A tree is offered the runners-up of its first queries, which follow its likeliest paths.
inline constexpr int kWideQueries = 8;

// Each query has kOptions places for its candidates. After them all come the runners-up.
inline constexpr int kFirstRunnerUp = kMaxDraftTokens * kOptions;
inline constexpr int kOffers = kFirstRunnerUp + kWideQueries * kRunnersUp;

// A token that may join the draft.
struct alignas(8) Offer {
  Token token;
  uint32_t weight;  // Its path's probability plus one, or zero if it is not to be had.
};

// Shared by the team. Query q is made after the context (q = 0), or after the draft's token q - 1.
struct StepState {
  QueryState query;
  int32_t logits[kOptions];

  union {
    MergeSpace merge_spaces[kOptions];  // One for each group, before the first query.
    Token contexts[kMaxDraftTokens][kContextTokens];
  };
  Cursor cursors[kMaxDraftTokens];  // After each query.
  Offer offers[kOffers];
  uint32_t origins[kOffers];
  int32_t first_lengths[kCandidates];  // Of the match behind each candidate of the first query.
  uint8_t depths[kMaxDraftTokens];     // Of each query: the draft tokens in its context.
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
    const bool wide = drafts && row_.blend.tree;
    if (drafts && Team::Takes(Team::kGroups - 1)) Start(wide);
    FileForecasts<Team>(batch_, row_, state_.merge_spaces);
    IndexNewTokens();
    if (!wide) return drafts;
    if (Team::Takes(0)) {
      FindCommonTokens<Lanes>(state_.query.sources, row_.prompt_begin, state_.query.common);
    }
    Team::Sync();
    return true;
  }

  DRAFTD_HD QuerySettings NextQuery() const {
    return {MaskAt(batch_, row_, state_.depth), row_.blend.tag,
            row_.context_length() + state_.depth, row_.output_begin};
  }

  // Takes in query `number`, once it has been scored.
  DRAFTD_HD void Extend(int number) {
    if (Team::Takes(0)) {
      MakeOffers(number);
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

  DRAFTD_HD void Start(bool wide) {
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
    query.counts = row_.blend.counts;
    query.forecasts = row_.blend.forecasts;
    query.head = row_.blend.head;
    query.head_chain = reinterpret_cast<const HeadForecast*>(batch_.payload + row_.payload_begin +
                                                             row_.blend.head.begin);
    query.wide = wide;
    query.cursor = row_.blend.resume < 0 ? Cursor{} : row_.blend.trail[row_.blend.resume];
    row_.blend.trail[0] = query.cursor;
    Rearm(kCertain, 0);
    state_.finished = false;
  }

  DRAFTD_HD void Rearm(uint32_t path_probability, int32_t depth) {
    state_.path_probability = path_probability;
    state_.depth = depth;
    state_.query.occurrence_count = state_.query.ballot_count = state_.query.token_count = 0;
  }

  // Puts the query's candidates on offer, and keeps its context for their own queries.
  DRAFTD_HD void MakeOffers(int number) {
    const QueryState& query = state_.query;
    const int candidates = query.candidate_count();
    const Softmax<Lanes> softmax(state_.logits, candidates);
    for (int i = Lanes::index(); i < kOptions; i += Lanes::kCount) {
      const int place = number * kOptions + i;
      state_.offers[place] = {};
      if (i >= candidates || (number == 0 && !NoteMatch(i))) continue;
      state_.offers[place] = OfferOf(query.ranked[i].token, softmax.Probability(state_.logits[i]));
      state_.origins[place] = query.tallies[i].vote() > 0 ? OriginOf(query.tallies[i])
                                                          : OriginOf(query.ranked[i].voter());
    }
    if (query.wide && number < kWideQueries) {
      OfferRunnersUp(number, softmax.Probability(state_.logits[kNoneOfThem]));
    }
    for (int i = Lanes::index(); i < kContextTokens; i += Lanes::kCount) {
      state_.contexts[number][i] = query.context.padded[Context::kMargin + i];
    }
    WriteOnce<Lanes>(state_.depths[number], static_cast<uint8_t>(state_.depth));
  }

  // They get fixed parts of the probability that no candidate is right. Their matches are unknown.
  DRAFTD_HD void OfferRunnersUp(int number, uint32_t none_of_them) {
    const QueryState& query = state_.query;
    for (int i = Lanes::index(); i < kRunnersUp; i += Lanes::kCount) {
      const int place = kFirstRunnerUp + number * kRunnersUp + i;
      const uint32_t rank = kCandidates + i;
      state_.offers[place] = {};
      if (rank >= query.token_count || (number == 0 && row_.min_match > 1)) continue;
      const uint32_t parts = query.forecasts.sets == nullptr ? 48 + 8 * i : 24 + 6 * i;
      state_.offers[place] = OfferOf(query.ranked[rank].token, none_of_them / parts);
      state_.origins[place] = OriginOf(query.ranked[rank].voter());
    }
  }

  DRAFTD_HD Offer OfferOf(Token token, uint32_t chance) const {
    const uint32_t probability = state_.path_probability * chance / kCertain;
    const bool allowed = state_.depth < row_.max_depth &&
                         probability >= row_.blend.min_probability &&
                         token <= row_.blend.max_token && MayDraft(batch_, row_, token);
    return allowed ? Offer{token, probability + 1} : Offer{};
  }

  // Notes the match behind a first token, and returns whether it is long enough. With no minimum
  // asked for, a token that no match proposes needs none.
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

  DRAFTD_HD uint32_t OriginOf(int voter) const {
    if (voter < kFirstForecast) return state_.query.probe_origins[voter];
    if (voter < kFirstFollower) return kFromForecast;
    if (voter < kFirstCommonToken) return row_.blend.corpus.begin | kInCorpus;
    return state_.query.common[voter - kFirstCommonToken].position;
  }

  // The place of the likeliest offer so far, the first among equals.
  DRAFTD_HD uint32_t BestOffer(int number) const {
    constexpr uint32_t kPlaceMask = 2047;
    static_assert(kOffers <= kPlaceMask);
    uint32_t best = 0;
    const auto consider = [&](int begin, int end) {
      for (int i = begin + Lanes::index(); i < end; i += Lanes::kCount) {
        best = Max(best, state_.offers[i].weight * (kPlaceMask + 1) + (kPlaceMask - i));
      }
    };
    consider(row_.blend.tree ? 0 : number * kOptions, (number + 1) * kOptions);
    if (state_.query.wide) {
      consider(kFirstRunnerUp, kFirstRunnerUp + Min(number + 1, kWideQueries) * kRunnersUp);
    }
    return kPlaceMask - (Lanes::Greatest(best) & kPlaceMask);
  }

  // Makes the likeliest offer the draft's token `number`, and sets up the query after it.
  DRAFTD_HD void Choose(int number) {
    static_assert(kRunnersUp == kOptions);
    const uint32_t place = BestOffer(number);
    const Offer offer = state_.offers[place];
    const int from = static_cast<int>(place % kFirstRunnerUp / kOptions);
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
    outcome_.match_length = place < kCandidates ? state_.first_lengths[place] : 0;
    outcome_.source = SourceAt(row_, state_.origins[place]);
  }

  const BatchView& batch_;
  const Row& row_;
  Outcome& outcome_;
  StepState& state_;
};

}  // namespace draftd::blend
