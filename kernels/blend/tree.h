// Growing a draft in rounds. A chain is a tree in which each query offers only its best token.
//
// The draft so far is the likeliest of all the tokens that queries have offered. A round asks what
// follows several of them at once. After the likeliest it also *guesses*: if that token is a copy,
// the copy's next tokens are known, and are asked about too. A guess counts only if the query
// before it offers its token. So every probability is the scorer's.
#pragma once

#include <cstdint>

#include "kernels/blend/chances.h"
#include "kernels/blend/copy.h"
#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// The most queries in a round. Each has a *slot* in it.
inline constexpr int kRoundQueries = 8;

// A probability plus one, so that zero can stand for what is not to be had.
using Odds = uint32_t;

struct Offer {
  Token token;
  uint32_t origin;
  uint8_t match_length;
  uint8_t parent;  // The query that made it.
  uint8_t query;   // The query after it, or 0 if it has had none.
};

// Shared by the team. Query 0 stands for the last step's, and query 1 follows the context.
struct TreeState {
  static constexpr int kMostQueries = kMaxDraftTokens + 4 * kRoundQueries;
  static constexpr int kPlaces = kMaxDraftTokens + kRoundQueries * kRanked;

  struct Asked {
    Token token;  // The last of its context.
    int16_t depth;
    uint8_t parent;
    uint8_t node;  // Only at the end: the place of its token in the draft, plus one.
  };

  // Whole cache lines, since another core may write each.
  struct alignas(64) Answer {
    Odds of_guess;          // The chance of the token that the next guess follows.
    Odds chances[kRanked];  // Given the query's context.
    Offer offers[kRanked];
  };

  // The draft so far, in order, and after it the round's offers.
  struct List {
    static_assert(kRanked <= 16 && kMostQueries <= 256);

    // Among equals the older query's come first, so a parent is always before its children.
    static DRAFTD_HD uint32_t Key(Odds odds, int query, int rank) {
      return odds << 12 | (0xfff - (query * 16 + rank));
    }
    DRAFTD_HD Odds odds(int place) const { return keys[place] >> 12; }

    uint32_t keys[kPlaces];  // No two are equal.
    Offer offers[kPlaces];
  };

  Token before[kContextTokens];  // The context of query 0.
  Asked asked[kMostQueries];
  Cursor cursors[kMostQueries];  // After each query.
  List lists[2];                 // Each round sorts one into the other.
  int32_t size;
  uint32_t offered;
  Odds least_offer;  // With less, a token cannot get into the draft.

  // The round. Its first slots follow tokens of the draft, and the rest are guesses after slot 0.
  int32_t round;
  int32_t first_query;
  int32_t slots;
  int32_t sure_slots;
  uint32_t held_slots;  // All but the guesses that have failed.
  Odds least_guess;
  uint8_t places[kRoundQueries];  // In the draft.
  Offer tips[kRoundQueries];
  Odds odds[kRoundQueries];  // Of each tip's path.
  Answer answers[kRoundQueries];
};

// A round's stages are WriteContext and Ask, the caller's query and NoteToken, Weigh, and MakeOffer
// for each slot, and then Sort and Plan. With several groups, a barrier must come after each stage.
// One core may take a slot through all its stages before the next, once it has asked about all.
template <typename Lanes>
class Tree {
 public:
  DRAFTD_HD Tree(const BatchView& batch, const Row& row, const Sources& sources, TreeState& state)
      : batch_(batch), row_(row), sources_(sources), state_(state) {}

  // Of the round. With none, the draft is finished.
  DRAFTD_HD int slots() const { return state_.slots; }
  // Where a slot's query leaves its cursor.
  DRAFTD_HD Cursor* next_cursors() const { return state_.cursors + state_.first_query; }

  // Plans the first round. All the lanes call this and the methods below, unless one says not.
  DRAFTD_HD void Begin() const {
    const int32_t length = row_.context_length();
    const auto token_at = [&](int32_t position) {
      return position >= row_.prompt_begin ? ContextToken(batch_, row_, position) : kNothing;
    };
    for (int i = Lanes::index(); i < kContextTokens; i += Lanes::kCount) {
      state_.before[i] = token_at(length - 1 - kContextTokens + i);
    }
    if (Lanes::index() != 0) return;
    const Cursor cursor = row_.blend.resume < 0 ? Cursor{} : row_.blend.trail[row_.blend.resume];
    state_.cursors[0] = row_.blend.trail[0] = cursor;
    state_.asked[0] = {.depth = -1};
    state_.size = state_.round = 0;
    state_.offered = state_.held_slots = 0;
    state_.least_offer = row_.blend.min_probability + 1;
    state_.least_guess = Max(state_.least_offer, kCertain / kLagBehindBest);
    state_.first_query = state_.sure_slots = 1;
    state_.odds[0] = kCertain + 1;
    const Token last = token_at(length - 1);
    const Copy copy = CopyBehindLastToken(batch_, row_, cursor.anchors[0], last);
    state_.tips[0] = {last, copy.origin, static_cast<uint8_t>(copy.match_length)};
    state_.slots = 1 + MostGuesses(state_.tips[0]);
  }

  DRAFTD_HD void WriteContext(int slot, Context& context) const {
    const int guesses = GuessesIn(slot);
    const Offer tip = state_.tips[guesses > 0 ? 0 : slot];
    Token* const end = context.padded + Context::kMargin + kContextTokens;
    WritePath(tip, end - kContextTokens, kContextTokens - guesses);
    ForEachLane<Lanes>(Context::kMargin, [&](int i) { context.padded[i] = end[i] = kNothing; });
    Lanes::Sync();
    Token* const own = end - 1 - guesses;
    ForEachLane<Lanes>(guesses, [&](int i) {
      own[1 + i] = CopiedToken(sources_, CopyBehind(tip), 1 + i, own, kContextTokens - 1 - guesses);
    });
    Lanes::Sync();
    if (Lanes::index() == 0) state_.asked[state_.first_query + slot].token = end[-1];
  }

  // Writes the rest of the question. One lane calls it.
  DRAFTD_HD void Ask(int slot, Question& question) const {
    const int guesses = GuessesIn(slot);
    const Offer tip = state_.tips[guesses > 0 ? 0 : slot];
    const int32_t depth = state_.asked[tip.parent].depth + 1 + guesses;
    const int number = state_.first_query + slot;
    const int32_t length = row_.context_length();
    const DraftMask mask = MaskAt(batch_, row_, depth);
    const Cursor cursor = state_.cursors[tip.parent];
    question.cursor = guesses > 0 ? FollowCopy(cursor, CopyBehind(tip), guesses) : cursor;
    question.context_length = length + depth;
    question.mask = mask;
    TreeState::Asked& asked = state_.asked[number];
    asked.depth = static_cast<int16_t>(depth);
    asked.parent = guesses == 0 ? tip.parent : guesses == 1 ? number - slot : number - 1;
    asked.node = 0;
  }

  // Keeps what is known of a ranked token before it is scored. One lane calls it.
  DRAFTD_HD void NoteToken(int slot, const Query& query, int rank) const {
    const int ranks = Min<int>(query.token_count, row_.blend.tree ? kRanked : kCandidates);
    const bool allowed = rank < ranks && MayOffer(batch_, row_, query, rank);
    TreeState::Answer& answer = state_.answers[slot];
    if (allowed) {
      answer.offers[rank] = {query.ranked[rank].token, OriginOf(sources_, query, rank),
                             static_cast<uint8_t>(MatchLengthOf(query, rank)),
                             static_cast<uint8_t>(state_.first_query + slot)};
    }
    answer.chances[rank] = allowed ? 1 : 0;
  }

  // Keeps the chances of a scored query's tokens. Nothing of the query is needed after that.
  DRAFTD_HD void Weigh(int slot, const Query& query) const {
    const Softmax<Lanes> softmax(query.logits, query.candidate_count());
    TreeState::Answer& answer = state_.answers[slot];
    const int guess = GuessAfter(slot);
    const Token guessed = GuessedToken(guess);
    const bool tree = row_.blend.tree;
    uint32_t best = 0;
    Odds of_guess = 0;
    ForEachLane<Lanes>(kRanked, [&](int rank) {
      if (answer.chances[rank] == 0) return;
      const Odds chance = ChanceOf(sources_, query, softmax, rank) + 1;
      best = Max(best, chance * 16 + (15 - rank));
      if (query.ranked[rank].token == guessed) of_guess = chance * 16 + (15 - rank);
      answer.chances[rank] = tree ? chance : 0;
    });
    of_guess = Lanes::Greatest(of_guess);
    if (!tree) {
      best = Lanes::Greatest(best);
      if (of_guess != best) of_guess = 0;
      if (best != 0) WriteOnce<Lanes>(answer.chances[15 - best % 16], best / 16);
    }
    if (Lanes::index() == 0) answer.of_guess = of_guess / 16;
  }

  // The odds of a slot's context, or zero for a guess that has failed or is too unlikely. The
  // slots before it must have been weighed. Any lane may call it.
  DRAFTD_HD Odds PathOdds(int slot) const {
    if (slot < state_.sure_slots) return state_.odds[slot];
    Odds path = Times(state_.odds[0], state_.answers[0].of_guess);
    DRAFTD_NO_UNROLL
    for (int i = state_.sure_slots; i < slot && path >= state_.least_guess; ++i) {
      path = Times(path, state_.answers[i].of_guess);
    }
    return path >= state_.least_guess ? path : 0;
  }

  // Puts one of a slot's tokens on offer, if it can get into the draft. One lane calls it.
  DRAFTD_HD void MakeOffer(int slot, int rank, Odds path) const {
    const TreeState::Answer& answer = state_.answers[slot];
    const Odds odds = Times(path, answer.chances[rank]);
    if (rank == 0 && path > 0) AtomicAdd(state_.held_slots, 1);
    if (odds < state_.least_offer) return;
    Offer offer = answer.offers[rank];
    if (const int guess = GuessAfter(slot);
        GuessedToken(guess) == offer.token && odds >= state_.least_guess) {
      offer.query = static_cast<uint8_t>(state_.first_query + guess);
    }
    const uint32_t place = state_.size + AtomicAdd(state_.offered, 1);
    list().keys[place] = TreeState::List::Key(odds, offer.parent, rank);
    list().offers[place] = offer;
  }

  // The draft's tokens and the round's offers. One lane sorts each.
  DRAFTD_HD int unsorted() const { return state_.size + static_cast<int>(state_.offered); }
  DRAFTD_HD void Sort(int place) const {
    const TreeState::List& from = list();
    const uint32_t key = from.keys[place];
    const bool in_order = place < state_.size;
    int rank = in_order ? place : 0;
    DRAFTD_UNROLL_LITTLE
    for (int i = in_order ? state_.size : 0, end = unsorted(); i < end; ++i) {
      rank += from.keys[i] > key ? 1 : 0;
    }
    if (rank >= row_.max_draft) return;
    TreeState::List& to = state_.lists[~state_.round & 1];
    to.keys[rank] = key;
    to.offers[rank] = from.offers[place];
  }

  // Ends the round, and chooses the next one's queries.
  DRAFTD_HD void Plan() const {
    const int32_t round = state_.round + 1;
    const int32_t size = Min(unsorted(), row_.max_draft);
    const int first_query = state_.first_query + static_cast<int>(state_.held_slots);
    TreeState::List& draft = state_.lists[round & 1];
    const bool full = size == row_.max_draft;
    const Odds last = full ? draft.odds(size - 1) : 0;
    const Odds least_offer = Max(state_.least_offer, last + 1);
    const bool over =
        (full && round >= MostRounds()) || first_query + kRoundQueries > TreeState::kMostQueries;
    const Choice choice =
        over ? Choice{} : Choose(draft, size, Max(least_offer, LeastToQuery(last, size)));
    Lanes::Sync();
    ForEachLane<Lanes>(choice.sure_slots, [&](int slot) {
      const int place = state_.places[slot];
      state_.odds[slot] = draft.odds(place);
      state_.tips[slot] = draft.offers[place];
      draft.offers[place].query = static_cast<uint8_t>(first_query + slot);
    });
    if (Lanes::index() != 0) return;
    state_.round = round;
    state_.size = size;
    state_.offered = state_.held_slots = 0;
    state_.least_offer = least_offer;
    state_.first_query = first_query;
    state_.sure_slots = choice.sure_slots;
    state_.slots = choice.sure_slots + choice.guesses;
    state_.least_guess = choice.least;
  }

  // Writes the draft out, with a cursor for each of its tokens.
  DRAFTD_HD void Finish(Outcome& outcome) const {
    const TreeState::List& draft = list();
    DRAFTD_NO_UNROLL
    for (int i = Lanes::index(); i < state_.size; i += Lanes::kCount) {
      const int query = draft.offers[i].query;
      if (query != 0) state_.asked[query].node = static_cast<uint8_t>(i + 1);
    }
    Lanes::Sync();
    DRAFTD_NO_UNROLL
    for (int i = Lanes::index(); i < state_.size; i += Lanes::kCount) {
      const Offer offer = draft.offers[i];
      batch_.drafts[row_.draft_begin + i] = offer.token;
      batch_.nodes[row_.draft_begin + i] = {
          static_cast<int16_t>(state_.asked[offer.parent].node - 1),
          static_cast<uint16_t>(draft.odds(i) - 1), offer.origin};
      row_.blend.trail[2 + i] =
          offer.query != 0 ? state_.cursors[offer.query]
                           : FollowCopy(state_.cursors[offer.parent], CopyBehind(offer), 1);
    }
    if (Lanes::index() != 0) return;
    row_.blend.trail[1] = state_.cursors[1];
    if (state_.size == 0) return;
    outcome.draft_length = state_.size;
    outcome.match_length = draft.offers[0].match_length;
    outcome.source = SourceAt(row_, draft.offers[0].origin);
  }

 private:
  // A token that is so many times less likely than a round's best waits for a later round. By then
  // it has often been pushed out of the draft.
  static constexpr uint32_t kLagBehindBest = 6;

  struct Choice {
    int sure_slots = 0;
    int guesses = 0;
    Odds least = 0;
  };

  // A token's best child has about half its odds. So in a full draft, one that is little likelier
  // than the `last` can add little, and the less the larger the draft is.
  static DRAFTD_HD Odds LeastToQuery(Odds last, int size) {
    return last * (12 + Min(size, 52)) / 16;
  }

  // A full draft stops after so many, since a batch waits for its slowest row. Each token of a
  // head's chain may need one.
  DRAFTD_HD int MostRounds() const {
    return Max(6 + row_.max_draft / 8, 2 + row_.blend.head.count);
  }

  static DRAFTD_HD Odds Times(Odds a, Odds b) {
    return a == 0 || b == 0 ? 0 : (a - 1) * (b - 1) / kCertain + 1;
  }

  DRAFTD_HD TreeState::List& list() const { return state_.lists[state_.round & 1]; }

  DRAFTD_HD Copy CopyBehind(const Offer& offer) const {
    return {offer.origin, offer.match_length,
            row_.context_length() + state_.asked[offer.parent].depth};
  }

  // A copy is trusted for as many tokens as it has matched.
  DRAFTD_HD int MostGuesses(const Offer& tip) const {
    const int room = Min(row_.max_draft, row_.max_depth) - 2 - state_.asked[tip.parent].depth;
    return Max(Min(Min<int>(tip.match_length, kRoundQueries - 1), room), 0);
  }

  // The slot of the guess that follows a slot. It may be past the round's last.
  DRAFTD_HD int GuessAfter(int slot) const {
    return slot == 0 ? state_.sure_slots : slot < state_.sure_slots ? kRoundQueries : slot + 1;
  }
  // None if the round has no such slot.
  DRAFTD_HD Token GuessedToken(int slot) const {
    return slot < state_.slots ? state_.asked[state_.first_query + slot].token : kNothing;
  }
  // How many of the last tokens of a slot's context are guessed.
  DRAFTD_HD int GuessesIn(int slot) const { return Max(slot + 1 - state_.sure_slots, 0); }

  // Writes the last `count` tokens of the path that ends with `tip`.
  DRAFTD_HD void WritePath(const Offer& tip, Token* context, int count) const {
    if (Lanes::index() == 0) context[count - 1] = tip.token;
    --count;
    DRAFTD_NO_UNROLL
    for (int query = tip.parent; query != 0 && count > 0;) {
      const TreeState::Asked& asked = state_.asked[query];
      const Token token = asked.token;
      query = asked.parent;
      --count;
      if (Lanes::index() == 0) context[count] = token;
    }
    ForEachLane<Lanes>(count,
                       [&](int i) { context[i] = state_.before[kContextTokens - count + i]; });
  }

  template <typename Predicate>
  static DRAFTD_HD int CountSlots(Predicate holds) {
    return static_cast<int>(PopCount(Lanes::template Mask<kRoundQueries>(holds)));
  }

  // Chooses among the tokens with odds of at least `least`, and leaves their places in the state.
  DRAFTD_HD Choice Choose(const TreeState::List& draft, int size, Odds least) const {
    const int open = ListOpenTokens(draft, size, least);
    if (open == 0) return {};
    const auto odds_in = [&](int slot) {
      return slot < open ? draft.odds(state_.places[slot]) : 0;
    };
    const Odds best = odds_in(0);
    least = Max(least, best / kLagBehindBest);
    // A copy that has matched m tokens goes on for g more about m times in m + g. Each guess takes
    // the last free slot, or that of a less likely token.
    const Offer tip = draft.offers[state_.places[0]];
    const int guesses = CountSlots([&](int i) {
      const Odds rival = Max(least, odds_in(kRoundQueries - 1 - i));
      return i < MostGuesses(tip) && best * tip.match_length >= rival * (tip.match_length + 1 + i);
    });
    const int worthy = CountSlots([&](int slot) { return odds_in(slot) >= least; });
    return {Min(worthy, kRoundQueries - guesses), guesses, least};
  }

  // The likeliest that have had no query and may have children, as many as a round can take.
  DRAFTD_HD int ListOpenTokens(const TreeState::List& draft, int size, Odds least) const {
    int count = 0;
    DRAFTD_NO_UNROLL
    for (int first = 0; first < size && count < kRoundQueries && draft.odds(first) >= least;
         first += Lanes::kCount) {
      const int place = first + Lanes::index();
      const bool open = place < size && draft.odds(place) >= least &&
                        draft.offers[place].query == 0 &&
                        state_.asked[draft.offers[place].parent].depth + 1 < row_.max_depth;
      const uint32_t lanes =
          Lanes::template Mask<Lanes::kCount>([&](int /*lane*/) { return open; });
      const int slot = count + static_cast<int>(PopCount(lanes & EarlierLanes<Lanes>()));
      if (open && slot < kRoundQueries) state_.places[slot] = static_cast<uint8_t>(place);
      count += static_cast<int>(PopCount(lanes));
    }
    Lanes::Sync();
    return Min(count, kRoundQueries);
  }

  const BatchView& batch_;
  const Row& row_;
  const Sources& sources_;
  TreeState& state_;
};

}  // namespace draftd::blend
