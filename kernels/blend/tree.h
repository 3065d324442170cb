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
  Odds least_guess;
  uint8_t places[kRoundQueries];  // In the draft.
  Offer tips[kRoundQueries];
  Odds odds[kRoundQueries];  // Of each tip's path.
  Answer answers[kRoundQueries];
};

// A round's stages are Ask, the caller's query, Weigh and Offer for each slot, and then Sort and
// Plan. With several groups, a barrier must come after each stage. One core may take a slot through
// all its stages before the next, once it has asked about all.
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
    state_.size = state_.offered = state_.round = 0;
    state_.least_offer = row_.blend.min_probability + 1;
    state_.least_guess = Max(state_.least_offer, kCertain / kLagBehindBest);
    state_.first_query = state_.sure_slots = 1;
    state_.odds[0] = kCertain + 1;
    const Token last = token_at(length - 1);
    const Copy copy = CopyBehindLastToken(batch_, row_, cursor.anchors[0], last);
    state_.tips[0] = {last, copy.origin, static_cast<uint8_t>(copy.match_length)};
    state_.slots = 1 + MostGuesses(state_.tips[0]);
  }

  DRAFTD_HD void Ask(int slot, Question& question) const {
    const int guesses = Max(slot + 1 - state_.sure_slots, 0);
    const Offer tip = state_.tips[guesses > 0 ? 0 : slot];
    const Copy copy = CopyBehind(tip);
    Token* const end = question.context.padded + Context::kMargin + kContextTokens;
    WriteContext(tip, end - kContextTokens, kContextTokens - guesses);
    for (int i = Lanes::index(); i < Context::kMargin; i += Lanes::kCount) {
      question.context.padded[i] = end[i] = kNothing;
    }
    Lanes::Sync();
    for (int i = 1 + Lanes::index(); i <= guesses; i += Lanes::kCount) {
      end[i - 1 - guesses] = CopiedToken(sources_, copy, i, end - 1 - guesses, kContextTokens - 1 - guesses);
    }
    Lanes::Sync();
    if (Lanes::index() != 0) return;
    const int32_t depth = state_.asked[tip.parent].depth + 1 + guesses;
    const int number = state_.first_query + slot;
    const int parent = guesses == 0 ? tip.parent : guesses == 1 ? state_.first_query : number - 1;
    state_.asked[number] = {end[-1], static_cast<int16_t>(depth), static_cast<uint8_t>(parent)};
    question.context_length = row_.context_length() + depth;
    question.mask = MaskAt(batch_, row_, depth);
    question.cursor = state_.cursors[tip.parent];
    if (guesses > 0) question.cursor = FollowCopy(question.cursor, copy, guesses);
  }

  // Keeps what a scored query may offer. Nothing of the query is needed after that.
  DRAFTD_HD void Weigh(int slot, const Query& query) const {
    const Softmax<Lanes> softmax(query.logits, query.candidate_count());
    const Odds most = state_.odds[slot < state_.sure_slots ? slot : 0];
    const int ranks = Min<int>(query.token_count, row_.blend.tree ? kRanked : kCandidates);
    TreeState::Answer& answer = state_.answers[slot];
    uint32_t best = 0;
    for (int rank = Lanes::index(); rank < kRanked; rank += Lanes::kCount) {
      const Odds chance = rank < ranks ? ChanceOf(sources_, query, softmax, rank) + 1 : 0;
      const bool kept =
          Times(most, chance) >= state_.least_offer && MayOffer(batch_, row_, query, rank);
      answer.chances[rank] = kept ? chance : 0;
      if (!kept) continue;
      best = Max(best, chance * 16 + (15 - rank));
      answer.offers[rank] = {query.ranked[rank].token, OriginOf(sources_, query, rank),
                             static_cast<uint8_t>(MatchLengthOf(query, rank)),
                             static_cast<uint8_t>(state_.first_query + slot)};
    }
    const int best_rank = 15 - static_cast<int>(Lanes::Greatest(best) % 16);
    Odds of_guess = 0;
    for (int rank = Lanes::index(); rank < ranks; rank += Lanes::kCount) {
      if (!row_.blend.tree && rank != best_rank) answer.chances[rank] = 0;
      if (Guesses(GuessAfter(slot), query.ranked[rank].token)) of_guess = answer.chances[rank];
    }
    of_guess = Lanes::Greatest(of_guess);
    if (Lanes::index() == 0) answer.of_guess = of_guess;
  }

  // The odds of a slot's context, or zero for a guess that has failed or is too unlikely. The
  // slots before it must have been weighed. Any lane may call it.
  DRAFTD_HD Odds PathOdds(int slot) const {
    if (slot < state_.sure_slots) return state_.odds[slot];
    Odds path = Times(state_.odds[0], state_.answers[0].of_guess);
    for (int i = state_.sure_slots; i < slot && path >= state_.least_guess; ++i) {
      path = Times(path, state_.answers[i].of_guess);
    }
    return path >= state_.least_guess ? path : 0;
  }

  // Puts one of a slot's tokens on offer, if it can get into the draft. One lane calls it.
  DRAFTD_HD void MakeOffer(int slot, int rank, Odds path) const {
    const TreeState::Answer& answer = state_.answers[slot];
    const Odds odds = Times(path, answer.chances[rank]);
    if (odds < state_.least_offer) return;
    Offer offer = answer.offers[rank];
    if (const int guess = GuessAfter(slot); Guesses(guess, offer.token) && odds >= state_.least_guess) {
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
    const int first_query =
        state_.first_query + CountSlots([&](int slot) { return slot < slots() && PathOdds(slot) > 0; });
    TreeState::List& draft = state_.lists[round & 1];
    const bool full = size == row_.max_draft;
    const Odds last = full ? draft.odds(size - 1) : 0;
    const Odds least_offer = Max(state_.least_offer, last + 1);
    const bool over = (full && round >= MostRounds()) ||
                      first_query + kRoundQueries > TreeState::kMostQueries;
    const Choice choice =
        over ? Choice{} : Choose(draft, size, Max(least_offer, LeastToQuery(last, size)));
    Lanes::Sync();
    for (int slot = Lanes::index(); slot < choice.sure_slots; slot += Lanes::kCount) {
      const int place = state_.places[slot];
      state_.odds[slot] = draft.odds(place);
      state_.tips[slot] = draft.offers[place];
      draft.offers[place].query = static_cast<uint8_t>(first_query + slot);
    }
    if (Lanes::index() != 0) return;
    state_.round = round;
    state_.size = size;
    state_.offered = 0;
    state_.least_offer = least_offer;
    state_.first_query = first_query;
    state_.sure_slots = choice.sure_slots;
    state_.slots = choice.sure_slots + choice.guesses;
    state_.least_guess = choice.least;
  }

  // Writes the draft out, with a cursor for each of its tokens.
  DRAFTD_HD void Finish(Outcome& outcome) const {
    const TreeState::List& draft = list();
    for (int i = Lanes::index(); i < state_.size; i += Lanes::kCount) {
      const int query = draft.offers[i].query;
      if (query != 0) state_.asked[query].node = static_cast<uint8_t>(i + 1);
    }
    Lanes::Sync();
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
  static DRAFTD_HD Odds LeastToQuery(Odds last, int size) { return last * (12 + Min(size, 52)) / 16; }

  // A full draft stops after so many, since a batch waits for its slowest row. Each token of a
  // head's chain may need one.
  DRAFTD_HD int MostRounds() const { return Max(6 + row_.max_draft / 8, 2 + row_.blend.head.count); }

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
  DRAFTD_HD bool Guesses(int guess, Token token) const {
    return guess < state_.slots && state_.asked[state_.first_query + guess].token == token;
  }

  // Writes the last `count` tokens of the path that ends with `tip`.
  DRAFTD_HD void WriteContext(const Offer& tip, Token* context, int count) const {
    if (Lanes::index() == 0) context[count - 1] = tip.token;
    --count;
    for (int query = tip.parent; query != 0 && count > 0; query = state_.asked[query].parent) {
      --count;
      if (Lanes::index() == 0) context[count] = state_.asked[query].token;
    }
    for (int i = Lanes::index(); i < count; i += Lanes::kCount) {
      context[i] = state_.before[kContextTokens - count + i];
    }
  }

  template <typename Predicate>
  static DRAFTD_HD int CountSlots(Predicate holds) {
    return static_cast<int>(PopCount(Lanes::template Mask<kRoundQueries>(holds)));
  }

  // Chooses among the tokens with odds of at least `least`, and leaves their places in the state.
  DRAFTD_HD Choice Choose(const TreeState::List& draft, int size, Odds least) const {
    const int open = ListOpenTokens(draft, size, least);
    if (open == 0) return {};
    const auto odds_in = [&](int slot) { return slot < open ? draft.odds(state_.places[slot]) : 0; };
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
    for (int first = 0; first < size && count < kRoundQueries && draft.odds(first) >= least;
         first += Lanes::kCount) {
      const int place = first + Lanes::index();
      const bool open = place < size && draft.odds(place) >= least &&
                        draft.offers[place].query == 0 &&
                        state_.asked[draft.offers[place].parent].depth + 1 < row_.max_depth;
      const uint32_t lanes = Lanes::template Mask<Lanes::kCount>([&](int /*lane*/) { return open; });
      const int slot = count + static_cast<int>(PopCount(lanes & ((1U << Lanes::index()) - 1)));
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
