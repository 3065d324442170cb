// A query as one core makes it best. It gives the same results as Query, which tests hold it to.
//
// A warp spends a lane on every probe and compares all pairs of votes. A core does better to list
// the few probes that can matter, and to pass over each occurrence once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/blend/option_writer_cpu.h"
#include "kernels/blend/query.h"

namespace draftd::blend {

// Each stage starts loading what the next will read, so call them in order with other work between.
class SerialQuery {
 public:
  SerialQuery(QueryState& state, const QuerySettings& settings)
      : state_(state), settings_(settings) {}

  void FetchBuckets() const {
    for (const SourceView& source : state_.sources) {
      for (int table = 0; table < kProbeTables && source.size() > 0; ++table) {
        Prefetch(&ProbedBucket(source, state_.context.end(), table));
      }
    }
    const CountsView& counts = state_.counts;
    for (int order = 0; order < kCountOrders && counts.set_count > 0; ++order) {
      Prefetch(counts.sets + CountKey(state_.context.end(), order).Set(counts.set_count));
    }
    for (int kind = 0; kind < kForecastKeys && has_forecasts(); ++kind) {
      PrefetchSet(state_.forecasts.sets[KeyOf(kind).set()]);
    }
    for (const Anchor& anchor : state_.cursor.anchors) {
      const SourceView& source = state_.sources[anchor.source];
      if (Holds(source, anchor.position)) PrefetchOccurrence(source, anchor.position);
    }
  }

  // Leaves them in the state's occurrences, in order and unchecked.
  void ListProbes() {
    for (int source = 0; source < kSources; ++source) ListIndexProbes(source);
    for (int anchor = 0; anchor < kAnchors; ++anchor) ListAnchorProbes(anchor);
  }

  // Fills the state's results, and `next` for the query after one more token.
  void Finish(Cursor& next) {
    CheckProbes();
    FindCounts();
    FindForecasts();
    state_.opinion = FindOpinion<SingleLane>(state_.head, state_.head_chain, state_.context.end(),
                                             settings_.context_length);
    uint8_t options[kProbes];
    RankTokens(options);
    TallyOptions(options);
    Query<SoloTeam>(state_, settings_).Conclude(next);
  }

 private:
  static_assert(sizeof(Words) == sizeof(Bucket));

  bool has_forecasts() const { return state_.forecasts.sets != nullptr; }
  ForecastKey KeyOf(int kind) const {
    return {state_.context.end(), settings_.context_length, kind};
  }

  // Bit i says whether tokens[i] is `token`.
  static uint32_t Find(const Token* tokens, Token token) {
    uint32_t found = 0;
    for (int i = 0; i < 32; ++i) found |= static_cast<uint32_t>(tokens[i] == token) << i;
    return found;
  }

  void ListIndexProbes(int group) {
    const SourceView source = state_.sources[group];
    if (source.size() == 0) return;
    Position listed[kGroupProbes];
    uint32_t count = state_.occurrence_count;
    DRAFTD_UNROLL
    for (int table = 0; table < kProbeTables; ++table) {
      const int lane = table * kBucketSlots;
      Words slots;
      std::memcpy(&slots, &ProbedBucket(source, state_.context.end(), table), sizeof(slots));
      if (table == kOrders) slots = slots != 0 ? slots + 1 : slots;
      auto kept = slots > source.begin && slots < source.end;
      DRAFTD_UNROLL
      for (int i = 0; i < lane; ++i) kept &= slots != listed[i];
      slots = kept ? slots : 0;
      std::memcpy(listed + lane, &slots, sizeof(slots));
    }
    for (uint32_t lanes = ~Find(reinterpret_cast<const Token*>(listed), 0); lanes != 0;
         lanes &= lanes - 1) {
      const int lane = CountTrailingZeros(lanes);
      const Route route = lane < kOrders * kBucketSlots ? Route::kIndexed : Route::kSkipped;
      state_.occurrences[count++] = Unchecked({listed[lane], route}, group, lane, group);
      PrefetchOccurrence(source, listed[lane]);
    }
    state_.occurrence_count = count;
  }

  void ListAnchorProbes(int number) {
    const Anchor anchor = state_.cursor.anchors[number];
    if (anchor.position == 0) return;
    const SourceView& source = state_.sources[anchor.source];
    for (uint32_t lanes = PromisingLanes(source, anchor); lanes != 0; lanes &= lanes - 1) {
      const int lane = CountTrailingZeros(lanes);
      const Probe probe = ProbeAnchor(anchor, settings_.context_length, lane);
      state_.occurrences[state_.occurrence_count] =
          Unchecked(probe, kSources + number, lane, anchor.source);
      state_.occurrence_count += Holds(source, probe.position) ? 1 : 0;
    }
  }

  // Leaves out nearby probes that do not follow the context's last token, as most do not.
  uint32_t PromisingLanes(const SourceView& source, const Anchor& anchor) const {
    const Position after = anchor.position + kGroupProbes - 1;
    if (anchor.position <= source.begin || !Holds(source, after) ||
        !HasWholeContext(source, after)) {
      return UINT32_MAX;
    }
    const Token* before = source.tokens + source.Offset(after) - kGroupProbes;
    return Find(before, state_.context.end()[-1]) << 1 |
           UnconditionalLanes(anchor, settings_.context_length);
  }

  void CheckProbes() {
    // Copies, here and below, which no store can change and so stay in registers.
    const Context context = state_.context;
    Occurrence* const end = state_.occurrences + state_.occurrence_count;
    Occurrence* kept = state_.occurrences;
    for (const Occurrence* next = kept; next != end;) {
      const uint8_t number = next->source;
      const SourceView source = state_.sources[number];
      for (; next != end && next->source == number; ++next) {
        Occurrence occurrence = *next;
        const bool real = Verify(source, context, settings_.own_tag, occurrence);
        *kept = occurrence;
        kept += real ? 1 : 0;
      }
    }
    if (settings_.mask.words != nullptr) {
      kept = std::remove_if(state_.occurrences, kept, [&](const Occurrence& occurrence) {
        return !settings_.mask.Allows(occurrence.token);
      });
    }
    state_.occurrence_count = static_cast<uint32_t>(kept - state_.occurrences);
  }

  void FindCounts() {
    for (int order = 0; order < kCountOrders; ++order) {
      state_.records[order] = FindRecord(state_.counts, state_.context.end(), order);
    }
  }

  void FindForecasts() {
    if (!has_forecasts()) return;
    DRAFTD_UNROLL
    for (int kind = 0; kind < kForecastKeys; ++kind) {
      state_.means[kind] = FindMean(state_.forecasts.sets, KeyOf(kind));
    }
  }

  // All but those of the occurrences. Returns the end of `ballots`.
  Ballot* ListOtherBallots(Ballot* ballots) const {
    const auto add = [&](Ballot ballot) {
      *ballots = ballot;
      ballots += ballot.votes() > 0 && settings_.mask.Allows(ballot.token) ? 1 : 0;
    };
    for (int kind = 0; kind < kForecastKeys && has_forecasts(); ++kind) {
      if (state_.means[kind].evidence == 0) continue;
      for (int i = 0; i < kVotersInMean; ++i) add(ForecastBallot(state_.means[kind], kind, i));
    }
    for (int i = 0; i < kForecastTokens && state_.opinion.exists(); ++i) {
      add(HeadBallot(state_.head, state_.opinion, i));
    }
    for (int order = 0; order < kCountOrders; ++order) {
      if (state_.records[order].evidence == 0) continue;
      const uint32_t weight = MixingWeight(state_.records, order);
      for (int i = 0; i < kFollowers; ++i) {
        add(FollowerBallot(state_.records[order], weight, order, i));
      }
    }
    for (int i = 0; i < kCommonTokens && state_.wide; ++i) {
      add(Ballot::Cast(state_.common[i].token, state_.common[i].votes, kFirstCommonToken + i));
    }
    return ballots;
  }

  // Gives each occurrence its token's option, or kNoneOfThem.
  void RankTokens(uint8_t* options) {
    // Distinct tokens are numbered from 1. Place 0 always holds the token that is being looked up,
    // so that an empty slot ends the search as a hit does.
    Token tokens[1 + kVoters];
    uint32_t weights[1 + kVoters + kBucketSlots];
    uint16_t table[256 + kVoters] = {};
    uint32_t count = 0;
    // Voters must come in order. Returns the token's number.
    const auto vote = [&](Ballot ballot) {
      tokens[0] = ballot.token;
      weights[0] = ballot.weight & Ballot::kVoterMask;
      uint16_t* slot = table + (static_cast<uint32_t>(ballot.token) * 0x9e3779b1U >> 24);
      while (tokens[*slot] != ballot.token) ++slot;
      const uint32_t known = *slot;
      count += known == 0 ? 1 : 0;
      const uint32_t number = known == 0 ? count : known;
      tokens[number] = ballot.token;
      weights[number] = weights[known] + (ballot.weight & ~Ballot::kVoterMask);
      *slot = static_cast<uint16_t>(number);
      return number;
    };
    for (uint32_t i = 0; i < state_.occurrence_count; ++i) {
      const Occurrence occurrence = state_.occurrences[i];
      // They vote first, so their numbers fit a byte.
      options[i] = vote(Ballot::Cast(occurrence.token, occurrence.vote(), occurrence.probe));
      state_.probe_origins[occurrence.probe] = occurrence.origin();
    }
    std::for_each(state_.ballots, ListOtherBallots(state_.ballots), vote);
    state_.token_count = count;

    uint8_t ranks[1 + kVoters + kBucketSlots];
    for (uint32_t first = 1; first <= count; first += kBucketSlots) {
      Words own = {};
      Words heavier = {};
      std::fill_n(weights + count + 1, kBucketSlots, 0);
      std::memcpy(&own, weights + first, sizeof(own));
      for (uint32_t other = 1; other <= count; ++other) heavier -= own < weights[other];
      for (int i = 0; i < kBucketSlots; ++i) ranks[first + i] = Min<uint32_t>(heavier[i], kRanked);
    }
    Ballot ranked[kRanked + 1] = {};
    for (uint32_t number = 1; number <= count; ++number) {
      ranked[ranks[number]] = {tokens[number], weights[number]};
    }
    std::copy_n(ranked, kRanked, state_.ranked);
    for (int option = 0; option < state_.candidate_count(); ++option) {
      for (const SourceView& source : state_.sources) {
        if (source.size() > 0) Prefetch(&CounterFor(source.index, ranked[option].token));
      }
    }
    for (uint32_t i = 0; i < state_.occurrence_count; ++i) {
      options[i] = Min<uint8_t>(ranks[options[i]], kNoneOfThem);
    }
  }

  void TallyOptions(const uint8_t* options) {
    std::memset(state_.tallies, 0, sizeof(state_.tallies));
    const SourceView sources[] = {state_.sources[kOwn], state_.sources[kCorpus]};
    const Cursor cursor = state_.cursor;
    for (uint32_t i = 0, count = state_.occurrence_count; i < count; ++i) {
      state_.tallies[options[i]].Add(Occurrence(state_.occurrences[i]), sources, cursor,
                                     settings_.output_begin);
    }
    const Token* const context = state_.context.end() - kContextTokens;
    Tally all = std::exchange(state_.tallies[kNoneOfThem], {});
    Words last_seen = {};
    Words frequencies[kSources] = {};
    for (int option = 0; option < state_.candidate_count(); ++option) {
      const Token token = state_.ranked[option].token;
      const uint32_t seen = Find(context, token);
      last_seen[option] = seen == 0 ? 0 : CountLeadingZeros(seen) + 1;
      for (int source = 0; source < kSources; ++source) {
        if (state_.sources[source].size() == 0) continue;
        all.sources[source].Merge(state_.tallies[option].sources[source]);
        frequencies[source][option] = state_.frequencies[option][source] =
            CounterFor(state_.sources[source].index, token);
      }
    }
    WriteOptionInputs(all, frequencies, last_seen);
    state_.tallies[kNoneOfThem] = all;
    for (int source = 0; source < kSources; ++source) {
      state_.frequencies[kNoneOfThem][source] =
          CountOf(state_.sources[source], state_.context.end()[-1]);
    }
  }

  // The tally of kNoneOfThem must be empty.
  void WriteOptionInputs(const Tally& all, const Words* frequencies, const Words& last_seen) {
    constexpr size_t kTallyWords = sizeof(Tally) / sizeof(uint32_t);
    static_assert(kTallyWords % kOptions == 0);
    TallyOf<Words> tallies;
    DRAFTD_UNROLL
    for (size_t i = 0; i < kTallyWords; i += kOptions) {
      Transpose(reinterpret_cast<const uint32_t*>(state_.tallies) + i, kTallyWords,
                reinterpret_cast<Words*>(&tallies) + i, kOptions);
    }
    OptionWriter out;
    WriteOptionSourceInputs(out, tallies.sources[kOwn], all.sources[kOwn], frequencies[kOwn],
                            state_.sources[kOwn].size());
    WriteOptionSourceInputs(out, tallies.sources[kCorpus], all.sources[kCorpus],
                            frequencies[kCorpus], state_.sources[kCorpus].size());
    WriteOptionOwnInputs(out, tallies, all, Words{0, 1, 2, 3, 4, 5, 6, 7}, last_seen);
    if (state_.counts.set_count > 0) {
      WriteCountInputs(out);
    } else {
      out.Skip(kOptionCountInputs);
    }
    if (has_forecasts()) WriteForecastInputs(out);
    out.CopyTo(state_.inputs);
  }

  Words CandidateTokens() const {
    Words tokens = Words{} + static_cast<uint32_t>(kNothing);
    for (int option = 0; option < state_.candidate_count(); ++option) {
      tokens[option] = state_.ranked[option].token;
    }
    return tokens;
  }

  void WriteForecastInputs(OptionWriter& out) const {
    const Words tokens = CandidateTokens();
    Words standings[kForecastKeys] = {};
    for (int kind = 0; kind < kForecastKeys; ++kind) {
      if (state_.means[kind].evidence == 0) continue;
      standings[kind] = StandingIn(state_.means[kind], tokens);
    }
    WriteOptionForecastInputs(out, standings, state_.means);
  }

  void WriteCountInputs(OptionWriter& out) const {
    const Words tokens = CandidateTokens();
    Words shares[kCountOrders] = {};
    for (int order = 0; order < kCountOrders; ++order) {
      if (state_.records[order].evidence == 0) continue;
      for (const Follower& follower : state_.records[order].followers) {
        shares[order] |= reinterpret_cast<Words>(tokens == follower.token()) & follower.share();
      }
    }
    WriteOptionCountInputs(out, shares, state_.records);
  }

  QueryState& state_;
  const QuerySettings settings_;
};

}  // namespace draftd::blend
