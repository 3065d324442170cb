// One query: from a context to the tokens that may follow it, and the scorer's inputs for them.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/ballots.h"
#include "kernels/blend/input_writer.h"

namespace draftd::blend {

// Shared by the team: on the GPU it is in shared memory.
struct QueryState {
  // Set by the caller.
  SourceView sources[kSources];
  CountsView counts;
  ForecastsView forecasts;
  HeadView head;
  const HeadForecast* head_chain;
  Context context;
  Cursor cursor;
  bool wide;  // Whether the common tokens vote.
  CommonToken common[kCommonTokens];

  // A block's shared memory is scarce, and each of these is done with before its partner begins.
  union {
    Probe probes[kProbes];
    Ballot totals[kVoters];  // One for each distinct token.
  };
  union {
    Ballot ballots[kVoters];
    Tally tallies[kOptions];  // A result. The last is of all occurrences.
  };
  Occurrence occurrences[kProbes];  // In no fixed order.
  CountRecord records[kCountOrders];
  ForecastMean means[kForecastKeys];  // Only if the request has forecasts.
  uint32_t occurrence_count;          // The caller zeroes all three counts.
  uint32_t ballot_count;
  uint32_t token_count;

  // The results.
  DRAFTD_HD int candidate_count() const { return Min(static_cast<int>(token_count), kCandidates); }
  Ballot ranked[kRanked];                    // The candidates, and then the runners-up.
  uint32_t probe_origins[kProbes];           // As in Node, for each probe that has voted.
  uint32_t frequencies[kOptions][kSources];  // The last is of the context's last token.
  uint32_t last_seen[kOptions];
  uint32_t shares[kOptions][kCountOrders];
  uint32_t standings[kOptions][kForecastKeys];
  HeadOpinion opinion;
  Inputs inputs;
  HeadInputs head_inputs;  // The scorer writes these, if there is an opinion.

  Token guesses[kSources][kLongestOrder];  // The end of the next query's context, probably.
};

struct QuerySettings {
  DraftMask mask;
  Tag own_tag;
  int32_t context_length;
  int32_t output_begin;
};

// Runs in phases with a barrier between. A Team is kGroups groups of Lanes; see lanes.h.
template <typename Team>
class Query {
 public:
  DRAFTD_HD Query(QueryState& state, const QuerySettings& settings)
      : state_(state), settings_(settings) {}

  // Fills the state's results, and `next` for the query after one more token.
  DRAFTD_HD void Run(Cursor& next) {
    FindOccurrences();
    if (Team::Takes(kCountsGroup)) FindCounts();
    if (Team::Takes(kCommonGroup) && state_.wide) VoteForCommonTokens();
    if (Team::Takes(kCommonGroup)) AskHead();
    if (Team::Takes(kForecastsGroup) && has_forecasts()) FindForecasts();
    Team::Sync();
    CountVotes();
    Team::Sync();
    RankTokens();
    Team::Sync();
    for (int option = Team::group(); option < kOptions; option += Team::kGroups) {
      TallyOption(option);
    }
    Team::Sync();
    WriteOptionInputs();
    Conclude(next);
    FetchGuessedBuckets();
    Team::Sync();
  }

  // From the tallies to the whole query's inputs, and the cursor.
  DRAFTD_HD void Conclude(Cursor& next) {
    WriteQueryInputs();
    if (Team::Takes(4)) MoveCursor(next);
  }

  // The second part of FetchGuessedBuckets, for a moment when the last groups have nothing to do.
  static DRAFTD_HD void FetchGuessedText(const QueryState& state) {
    if (SourceAhead() < 0) return;
    const SourceView& source = state.sources[SourceAhead()];
    const Probe probe =
        ProbeIndex(source, state.guesses[SourceAhead()] + kLongestOrder, Lanes::index());
    if (Holds(source, probe.position)) PrefetchOccurrence(source, probe.position);
  }

 private:
  using Lanes = typename Team::Lanes;

  // Three groups that have no probes.
  static constexpr int kCountsGroup = kProbeGroups;
  static constexpr int kCommonGroup = kProbeGroups + 1;
  static constexpr int kForecastsGroup = kProbeGroups + 2;

  DRAFTD_HD bool has_forecasts() const { return state_.forecasts.sets != nullptr; }

  DRAFTD_HD int SourceOf(int group) const {
    return group < kSources ? group : state_.cursor.anchors[group - kSources].source;
  }

  DRAFTD_HD void FindOccurrences() {
    for (int group = Team::group(); group < kProbeGroups; group += Team::kGroups) {
      const SourceView& source = state_.sources[SourceOf(group)];
      for (int lane = Lanes::index(); lane < kGroupProbes; lane += Lanes::kCount) {
        Probe probe = group < kSources ? ProbeIndex(source, state_.context.end(), lane)
                                       : ProbeAnchor(state_.cursor.anchors[group - kSources],
                                                     settings_.context_length, lane);
        if (!Holds(source, probe.position)) probe.position = 0;
        state_.probes[group * kGroupProbes + lane] = probe;
      }
    }
    Lanes::Sync();
    for (int group = Team::group(); group < kProbeGroups; group += Team::kGroups) {
      for (int lane = Lanes::index(); lane < kGroupProbes; lane += Lanes::kCount) {
        CheckProbe(group, lane);
      }
    }
  }

  DRAFTD_HD void CheckProbe(int group, int lane) {
    const Probe* probes = state_.probes + group * kGroupProbes;
    Occurrence occurrence = Unchecked(probes[lane], group, lane, SourceOf(group));
    // A long match is in the tables of the shorter orders too.
    const bool repeated =
        group < kSources && Lanes::RepeatsEarlier(lane, [&](int i) { return probes[i].position; });
    if (occurrence.position == 0 || repeated ||
        !Verify(state_.sources[occurrence.source], state_.context, settings_.own_tag, occurrence)) {
      return;
    }
    // Dropped before the vote, so that the places and the probability go to tokens that can come.
    if (!settings_.mask.Allows(occurrence.token)) return;
    state_.occurrences[AtomicAdd(state_.occurrence_count, 1)] = occurrence;
    state_.probe_origins[occurrence.probe] = occurrence.origin();
    Vote(Ballot::Cast(occurrence.token, occurrence.vote(), occurrence.probe));
  }

  DRAFTD_HD void FindCounts() {
    for (int order = Lanes::index(); order < kCountOrders; order += Lanes::kCount) {
      state_.records[order] = FindRecord(state_.counts, state_.context.end(), order);
    }
    Lanes::Sync();
    if (state_.counts.set_count == 0) return;
    for (int i = Lanes::index(); i < kCountOrders * kFollowers; i += Lanes::kCount) {
      const int order = i / kFollowers;
      VoteIfAllowed(FollowerBallot(state_.records[order], MixingWeight(state_.records, order),
                                   order, i % kFollowers));
    }
  }

  DRAFTD_HD void FindForecasts() {
    for (int kind = Lanes::index(); kind < kForecastKeys; kind += Lanes::kCount) {
      state_.means[kind] =
          FindMean(state_.forecasts.sets, {state_.context.end(), settings_.context_length, kind});
    }
    Lanes::Sync();
    for (int i = Lanes::index(); i < kForecastKeys * kVotersInMean; i += Lanes::kCount) {
      const int kind = i / kVotersInMean;
      VoteIfAllowed(ForecastBallot(state_.means[kind], kind, i % kVotersInMean));
    }
  }

  DRAFTD_HD void AskHead() {
    const HeadOpinion opinion = FindOpinion<Lanes>(state_.head, state_.head_chain,
                                                   state_.context.end(), settings_.context_length);
    if (Lanes::index() == 0) state_.opinion = opinion;
    for (int i = Lanes::index(); opinion.exists() && i < kForecastTokens; i += Lanes::kCount) {
      VoteIfAllowed(HeadBallot(state_.head, opinion, i));
    }
  }

  DRAFTD_HD void VoteForCommonTokens() {
    for (int i = Lanes::index(); i < kCommonTokens; i += Lanes::kCount) {
      const CommonToken common = state_.common[i];
      VoteIfAllowed(Ballot::Cast(common.token, common.votes, kFirstCommonToken + i));
    }
  }

  DRAFTD_HD void VoteIfAllowed(Ballot ballot) {
    if (ballot.votes() > 0 && settings_.mask.Allows(ballot.token)) Vote(ballot);
  }

  DRAFTD_HD void Vote(Ballot ballot) { state_.ballots[AtomicAdd(state_.ballot_count, 1)] = ballot; }

  DRAFTD_HD void CountVotes() {
    const uint32_t count = state_.ballot_count;
    for (uint32_t i = Team::index(); i < count; i += Team::kCount) {
      const Ballot own = state_.ballots[i];
      uint32_t votes = 0;
      uint32_t first = 0;
      for (uint32_t j = 0; j < count; ++j) {
        const Ballot other = state_.ballots[j];
        const uint32_t weight = other.token == own.token ? other.weight : 0;
        votes += weight & ~Ballot::kVoterMask;
        first = Max(first, weight & Ballot::kVoterMask);
      }
      if (first != (own.weight & Ballot::kVoterMask)) continue;
      state_.totals[AtomicAdd(state_.token_count, 1)] = {own.token, votes | first};
      for (const SourceView& source : state_.sources) {
        if (source.size() > 0) Prefetch(&CounterFor(source.index, own.token));
      }
    }
  }

  DRAFTD_HD void RankTokens() {
    const uint32_t count = state_.token_count;
    for (uint32_t i = Team::index(); i < count; i += Team::kCount) {
      const Ballot own = state_.totals[i];
      uint32_t rank = 0;
      for (uint32_t j = 0; j < count; ++j) rank += state_.totals[j].weight > own.weight ? 1 : 0;
      if (rank < kRanked) state_.ranked[rank] = own;
    }
  }

  DRAFTD_HD void TallyOption(int option) {
    const bool all = option == kNoneOfThem;
    if (!all && option >= state_.candidate_count()) return;
    const Token* context_end = state_.context.end();
    const Token token = all ? context_end[-1] : state_.ranked[option].token;
    // Loaded now and stored last, so that the tally hides the wait.
    const uint32_t own_frequency = CountOf(state_.sources[kOwn], token);
    const uint32_t corpus_frequency = CountOf(state_.sources[kCorpus], token);

    Tally tally = {};
    for (uint32_t i = Lanes::index(); i < state_.occurrence_count; i += Lanes::kCount) {
      const Occurrence occurrence = state_.occurrences[i];
      if (all || occurrence.token == token) {
        tally.Add(occurrence, state_.sources, state_.cursor, settings_.output_begin);
      }
    }
    tally.Reduce<Lanes>();
    uint32_t seen = 0;
    for (int i = Lanes::index(); i < kContextTokens; i += Lanes::kCount) {
      seen |= static_cast<uint32_t>(context_end[-1 - i] == token) << i;
    }
    seen = Lanes::Union(seen);
    for (int order = Lanes::index(); order < kCountOrders; order += Lanes::kCount) {
      state_.shares[option][order] = all ? 0 : ShareOf(state_.records[order].followers, token);
    }
    for (int kind = Lanes::index(); has_forecasts() && kind < kForecastKeys;
         kind += Lanes::kCount) {
      state_.standings[option][kind] =
          all ? 0 : StandingIn(state_.means[kind], static_cast<uint32_t>(token));
    }
    if (Lanes::index() != 0) return;
    state_.tallies[option] = tally;
    state_.frequencies[option][kOwn] = own_frequency;
    state_.frequencies[option][kCorpus] = corpus_frequency;
    state_.last_seen[option] = seen == 0 ? 0 : CountTrailingZeros(seen) + 1;
  }

  // The inputs are several kinds of straight-line code, each on a group of its own so that they run
  // side by side.
  DRAFTD_HD void WriteOptionInputs() {
    const int candidates = state_.candidate_count();
    const Tally& all = state_.tallies[kNoneOfThem];
    Inputs& inputs = state_.inputs;
    for (int i = Lanes::index(); Team::Takes(0) && i < kOptions * kSources; i += Lanes::kCount) {
      const int option = i / kSources;
      const int source = i % kSources;
      const bool real = option < candidates;
      if (!real && option != kNoneOfThem) continue;
      ByteWriter out(inputs.options[option] + source * kOptionSourceInputs);
      WriteOptionSourceInputs(out, real ? state_.tallies[option].sources[source] : SourceTally{},
                              all.sources[source], real ? state_.frequencies[option][source] : 0,
                              state_.sources[source].size());
    }
    for (int option = Lanes::index(); Team::Takes(1) && option < kOptions;
         option += Lanes::kCount) {
      const bool real = option < candidates;
      if (!real && option != kNoneOfThem) continue;
      ByteWriter out(inputs.options[option] + kSources * kOptionSourceInputs);
      WriteOptionOwnInputs(out, real ? state_.tallies[option] : Tally{}, all,
                           static_cast<uint32_t>(option), real ? state_.last_seen[option] : 0);
    }
    for (int option = Lanes::index(); Team::Takes(kCountsGroup) && option < kOptions;
         option += Lanes::kCount) {
      if (option >= candidates && option != kNoneOfThem) continue;
      ByteWriter out(inputs.options[option] + kOptionMatchInputs);
      WriteOptionCountInputs(out, state_.shares[option], state_.records);
    }
    for (int option = Lanes::index(); Team::Takes(kCommonGroup) && option < kOptions;
         option += Lanes::kCount) {
      if (option >= candidates && option != kNoneOfThem) continue;
      ByteWriter out(inputs.options[option] + kOptionTextInputs);
      if (has_forecasts()) {
        WriteOptionForecastInputs(out, state_.standings[option], state_.means);
      } else {
        out.Zeros<kOptionForecastInputs>();
      }
    }
  }

  DRAFTD_HD void WriteQueryInputs() {
    const Tally& all = state_.tallies[kNoneOfThem];
    Inputs& inputs = state_.inputs;
    for (int source = Lanes::index(); Team::Takes(2) && source < kSources;
         source += Lanes::kCount) {
      WriteQuerySourceInputs(all.sources[source], state_.frequencies[kNoneOfThem][source],
                             state_.sources[source].size(),
                             inputs.query + source * kQuerySourceInputs);
    }
    if (Team::Takes(3) && Lanes::index() == 0) {
      WriteQueryOwnInputs(state_.cursor, state_.token_count, settings_.context_length,
                          settings_.context_length - settings_.output_begin,
                          inputs.query + kSources * kQuerySourceInputs);
      WriteQueryCountInputs(state_.counts, state_.records, state_.wide,
                            inputs.query + kQueryMatchInputs);
    }
    if (Team::Takes(kForecastsGroup) && Lanes::index() == 0) {
      WriteQueryForecastInputs(state_.forecasts, state_.means, settings_.context_length,
                               inputs.query + kQueryTextInputs);
    }
  }

  // The source that the caller's group looks ahead in, or a negative number.
  static DRAFTD_HD int SourceAhead() {
    return Team::kGroups > 1 ? Team::group() - (Team::kGroups - kSources) : -1;
  }

  // The top vote usually wins, so groups that would be idle fetch what the query after it will
  // read. They do it in two parts, since the whole team would wait for a load. With no
  // candidate the guess is stale, which only wastes a fetch.
  DRAFTD_HD void FetchGuessedBuckets() {
    if (SourceAhead() < 0) return;
    Token* const guess = state_.guesses[SourceAhead()];
    const int lane = Lanes::index();
    if (lane < kLongestOrder) {
      guess[lane] = lane + 1 < kLongestOrder ? state_.context.end()[lane + 1 - kLongestOrder]
                                             : state_.ranked[0].token;
    }
    Lanes::Sync();
    const SourceView& source = state_.sources[SourceAhead()];
    if (source.size() == 0) return;
    Prefetch(&ProbedBucket(source, guess + kLongestOrder, lane / kBucketSlots));
  }

  // Each anchor moves to the best occurrence, if that is long enough for it. An anchor whose own
  // copy has taken up again, and is as long as any, needs only the shortest of those lengths.
  DRAFTD_HD void MoveCursor(Cursor& next) const {
    constexpr uint32_t kShortCopy = 3;
    // Match length, route, agreement, probe and, to find the occurrence again, its place.
    uint32_t best = 0;
    uint32_t best_of[kAnchors] = {};
    for (uint32_t i = Lanes::index(); i < state_.occurrence_count; i += Lanes::kCount) {
      const Occurrence occurrence = state_.occurrences[i];
      const uint32_t favour = occurrence.route == Route::kAligned ? 2
                              : occurrence.anchor() >= 0          ? 1
                                                                  : 0;
      const uint32_t key = static_cast<uint32_t>(occurrence.match_length()) << 24 | favour << 22 |
                           PopCount(occurrence.agreement) << 16 | (0xffU - occurrence.probe) << 8 |
                           i;
      best = Max(best, key);
      DRAFTD_UNROLL
      for (int a = 0; a < kAnchors; ++a) {
        if (occurrence.anchor() == a) best_of[a] = Max(best_of[a], key);
      }
    }
    best = Lanes::Greatest(best);
    const uint32_t longest = best >> 24;
    Cursor cursor = state_.cursor;
    DRAFTD_UNROLL
    for (int a = 0; a < kAnchors; ++a) {
      const uint32_t own = Lanes::Greatest(best_of[a]);
      const bool resumed = own >> 24 == longest;
      if (longest < (resumed || a == 0 ? kShortCopy : a == 1 ? 10 : 24)) continue;
      const Occurrence occurrence = state_.occurrences[(resumed ? own : best) & 0xff];
      Anchor& anchor = cursor.anchors[a];
      const bool unbroken =
          resumed && occurrence.route == Route::kAligned &&
          anchor.context_length + static_cast<int32_t>(longest) > settings_.context_length;
      const uint32_t run =
          unbroken ? anchor.run + settings_.context_length - anchor.context_length : longest;
      anchor = {occurrence.position, settings_.context_length,
                static_cast<uint16_t>(Min(run, 0xffffU)), occurrence.source};
    }
    cursor.matched_two = cursor.matched_two << 1 | (longest >= 2 ? 1 : 0);
    cursor.matched_four = cursor.matched_four << 1 | (longest >= 4 ? 1 : 0);
    if (Lanes::index() == 0) next = cursor;
  }

  QueryState& state_;
  const QuerySettings settings_;
};

}  // namespace draftd::blend
