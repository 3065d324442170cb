// A query as one core makes it best. Tests hold it to the results of TeamQueries.
//
// A warp spends a lane on every probe. A core does better to list the few probes that can matter,
// and to pass over each occurrence once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/blend/cursor.h"
#include "kernels/blend/option_writer_cpu.h"
#include "kernels/blend/query.h"

namespace draftd::blend {

// Starts loading what a query reads first.
inline void FetchBuckets(const Sources& sources, const Question& question) {
  const Token* const end = question.context.end();
  for (const SourceView& source : sources.texts) {
    for (int table = 0; table < kProbeTables && source.size() > 0; ++table) {
      Prefetch(&ProbedBucket(source, end, table));
    }
  }
  const CountsView& counts = sources.counts;
  for (int order = 0; order < kCountOrders && counts.set_count > 0; ++order) {
    Prefetch(counts.sets + CountKey(end, order).Set(counts.set_count));
  }
  for (int kind = 0; kind < kForecastKeys && sources.has_forecasts(); ++kind) {
    PrefetchSet(sources.forecasts.sets[ForecastKey(end, question.context_length, kind).set()]);
  }
  for (const Anchor& anchor : question.cursor.anchors) {
    const SourceView& source = sources.texts[anchor.source];
    if (Holds(source, anchor.position)) PrefetchOccurrence(source, anchor.position);
  }
}

// ListProbes starts loading what Finish will read, so do other work between them.
class SerialQuery {
 public:
  SerialQuery(const Sources& sources, Query& query) : sources_(sources), query_(query) {}

  // Leaves them in the state's occurrences, in order and unchecked.
  void ListProbes() {
    query_.occurrence_count = 0;
    for (int source = 0; source < kSources; ++source) ListIndexProbes(source);
    for (int anchor = 0; anchor < kAnchors; ++anchor) ListAnchorProbes(anchor);
  }

  // Fills the state's results, and `next` for the query after one more token.
  void Finish(Cursor& next) {
    CheckProbes();
    FindCounts();
    FindForecasts();
    query_.opinion = FindOpinion<SingleLane>(sources_.head, sources_.head_chain,
                                             query_.context.end(), query_.context_length);
    uint8_t options[kProbes];
    RankTokens(options);
    TallyOptions(options);
    DRAFTD_UNROLL
    for (int part = 0; part < kQueryInputParts; ++part) WriteQueryInputs(sources_, query_, part);
    MoveCursor<SingleLane>(query_, next);
  }

 private:
  static_assert(sizeof(Words) == sizeof(Bucket));

  ForecastKey KeyOf(int kind) const { return {query_.context.end(), query_.context_length, kind}; }

  // Bit i says whether tokens[i] is `token`.
  static uint32_t Find(const Token* tokens, Token token) {
    uint32_t found = 0;
    for (int i = 0; i < 32; ++i) found |= static_cast<uint32_t>(tokens[i] == token) << i;
    return found;
  }

  void ListIndexProbes(int group) {
    const SourceView source = sources_.texts[group];
    if (source.size() == 0) return;
    Position listed[kGroupProbes];
    uint32_t count = query_.occurrence_count;
    DRAFTD_UNROLL
    for (int table = 0; table < kProbeTables; ++table) {
      const int lane = table * kBucketSlots;
      Words slots;
      std::memcpy(&slots, &ProbedBucket(source, query_.context.end(), table), sizeof(slots));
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
      query_.occurrences[count++] = Unchecked({listed[lane], route}, group, lane, group);
      PrefetchOccurrence(source, listed[lane]);
    }
    query_.occurrence_count = count;
  }

  void ListAnchorProbes(int number) {
    const Anchor anchor = query_.cursor.anchors[number];
    if (anchor.position == 0) return;
    const SourceView& source = sources_.texts[anchor.source];
    for (uint32_t lanes = PromisingLanes(source, anchor); lanes != 0; lanes &= lanes - 1) {
      const int lane = CountTrailingZeros(lanes);
      const Probe probe = ProbeAnchor(anchor, query_.context_length, lane);
      query_.occurrences[query_.occurrence_count] =
          Unchecked(probe, kSources + number, lane, anchor.source);
      query_.occurrence_count += Holds(source, probe.position) ? 1 : 0;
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
    return Find(before, query_.context.end()[-1]) << 1 |
           UnconditionalLanes(anchor, query_.context_length);
  }

  void CheckProbes() {
    // Copies, here and below, which no store can change and so stay in registers.
    const Context context = query_.context;
    Occurrence* const end = query_.occurrences + query_.occurrence_count;
    Occurrence* kept = query_.occurrences;
    for (const Occurrence* next = kept; next != end;) {
      const uint8_t number = next->source;
      const SourceView source = sources_.texts[number];
      for (; next != end && next->source == number; ++next) {
        Occurrence occurrence = *next;
        const bool real = Verify<SingleLane>(source, context, sources_.own_tag, occurrence);
        *kept = occurrence;
        kept += real ? 1 : 0;
      }
    }
    if (query_.mask.words != nullptr) {
      kept = std::remove_if(query_.occurrences, kept, [&](const Occurrence& occurrence) {
        return !query_.mask.Allows(occurrence.token);
      });
    }
    query_.occurrence_count = static_cast<uint32_t>(kept - query_.occurrences);
  }

  void FindCounts() {
    for (int order = 0; order < kCountOrders; ++order) {
      query_.records[order] = FindRecord(sources_.counts, query_.context.end(), order);
    }
  }

  void FindForecasts() {
    if (!sources_.has_forecasts()) return;
    DRAFTD_UNROLL
    for (int kind = 0; kind < kForecastKeys; ++kind) {
      query_.means[kind] = FindMean(sources_.forecasts.sets, KeyOf(kind));
    }
  }

  // All but those of the occurrences. Returns the end of `ballots`.
  Ballot* ListOtherBallots(Ballot* ballots) const {
    const auto add = [&](Ballot ballot) {
      *ballots = ballot;
      ballots += ballot.votes() > 0 && query_.mask.Allows(ballot.token) ? 1 : 0;
    };
    for (int kind = 0; kind < kForecastKeys && sources_.has_forecasts(); ++kind) {
      if (query_.means[kind].evidence == 0) continue;
      for (int i = 0; i < kVotersInMean; ++i) add(ForecastBallot(query_.means[kind], kind, i));
    }
    for (int i = 0; i < kForecastTokens && query_.opinion.exists(); ++i) {
      add(HeadBallot(sources_.head, query_.opinion, i));
    }
    for (int order = 0; order < kCountOrders; ++order) {
      if (query_.records[order].evidence == 0) continue;
      const uint32_t weight = MixingWeight(query_.records, order);
      for (int i = 0; i < kFollowers; ++i) {
        add(FollowerBallot(query_.records[order], weight, order, i));
      }
    }
    for (int i = 0; i < kCommonTokens && sources_.wide; ++i) {
      add(Ballot::Cast(sources_.common[i].token, sources_.common[i].votes, kFirstCommonToken + i));
    }
    return ballots;
  }

  // Gives each occurrence its token's option, or kNoneOfThem.
  void RankTokens(uint8_t* options) {
    // Distinct tokens are numbered from 1. Place 0 always holds the token that is being looked up,
    // so that an empty slot ends the search as a hit does.
    Token tokens[1 + kVoters];
    uint32_t weights[1 + kVoters + kBucketSlots];
    uint16_t table[1024 + kVoters] = {};
    uint32_t count = 0;
    // Voters must come in order. Returns the token's number.
    const auto vote = [&](Ballot ballot) {
      tokens[0] = ballot.token;
      weights[0] = ballot.weight & Ballot::kVoterMask;
      uint16_t* slot = table + (static_cast<uint32_t>(ballot.token) * 0x9e3779b1U >> 22);
      while (tokens[*slot] != ballot.token) ++slot;
      const uint32_t known = *slot;
      count += known == 0 ? 1 : 0;
      const uint32_t number = known == 0 ? count : known;
      tokens[number] = ballot.token;
      weights[number] = weights[known] + (ballot.weight & ~Ballot::kVoterMask);
      *slot = static_cast<uint16_t>(number);
      return number;
    };
    for (uint32_t i = 0; i < query_.occurrence_count; ++i) {
      const Occurrence occurrence = query_.occurrences[i];
      // They vote first, so their numbers fit a byte.
      options[i] = vote(Ballot::Cast(occurrence.token, occurrence.vote(), occurrence.probe));
      query_.probe_origins[occurrence.probe] = occurrence.origin();
    }
    Ballot others[kVoters - kProbes + 1];
    std::for_each(others, ListOtherBallots(others), vote);
    query_.token_count = count;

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
    std::copy_n(ranked, kRanked, query_.ranked);
    for (int option = 0; option < query_.candidate_count(); ++option) {
      for (const SourceView& source : sources_.texts) {
        if (source.size() > 0) Prefetch(&CounterFor(source.index, ranked[option].token));
      }
    }
    for (uint32_t i = 0; i < query_.occurrence_count; ++i) {
      options[i] = Min<uint8_t>(ranks[options[i]], kNoneOfThem);
    }
  }

  void TallyOptions(const uint8_t* options) {
    std::memset(query_.tallies, 0, sizeof(query_.tallies));
    const Position ends[] = {sources_.texts[kOwn].end, sources_.texts[kCorpus].end};
    const Cursor cursor = query_.cursor;
    for (uint32_t i = 0, count = query_.occurrence_count; i < count; ++i) {
      const Occurrence found = query_.occurrences[i];
      Tally& tally = query_.tallies[options[i]];
      tally.sources[found.source].Add(found, ends[found.source],
                                      found.is_in_output(sources_.output_begin));
      tally.AddAnchors(found, cursor);
    }
    Tally all = std::exchange(query_.tallies[kNoneOfThem], {});
    Words last_seen = {};
    Words frequencies[kSources] = {};
    for (int option = 0; option < query_.candidate_count(); ++option) {
      const Token token = query_.ranked[option].token;
      last_seen[option] = query_.context.LastSeen(token);
      for (int source = 0; source < kSources; ++source) {
        if (sources_.texts[source].size() == 0) continue;
        all.sources[source].Merge(query_.tallies[option].sources[source]);
        frequencies[source][option] = query_.frequencies[option][source] =
            CounterFor(sources_.texts[source].index, token);
      }
    }
    WriteOptionInputs(all, frequencies, last_seen);
    query_.tallies[kNoneOfThem] = all;
    for (int source = 0; source < kSources; ++source) {
      query_.frequencies[kNoneOfThem][source] =
          CountOf(sources_.texts[source], query_.context.end()[-1]);
    }
  }

  // The tally of kNoneOfThem must be empty.
  void WriteOptionInputs(const Tally& all, const Words* frequencies, const Words& last_seen) {
    constexpr size_t kTallyWords = sizeof(Tally) / sizeof(uint32_t);
    static_assert(kTallyWords % kOptions == 0);
    TallyOf<Words> tallies;
    DRAFTD_UNROLL
    for (size_t i = 0; i < kTallyWords; i += kOptions) {
      Transpose(reinterpret_cast<const uint32_t*>(query_.tallies) + i, kTallyWords,
                reinterpret_cast<Words*>(&tallies) + i, kOptions);
    }
    OptionWriter out;
    WriteOptionSourceInputs(out, tallies.sources[kOwn], all.sources[kOwn], frequencies[kOwn],
                            sources_.texts[kOwn].size());
    WriteOptionSourceInputs(out, tallies.sources[kCorpus], all.sources[kCorpus],
                            frequencies[kCorpus], sources_.texts[kCorpus].size());
    WriteOptionOwnInputs(out, tallies, all, Words{0, 1, 2, 3, 4, 5, 6, 7}, last_seen);
    if (sources_.counts.set_count > 0) {
      WriteCountInputs(out);
    } else {
      out.Skip(kOptionCountInputs);
    }
    if (sources_.has_forecasts()) WriteForecastInputs(out);
    out.CopyTo(query_.inputs);
  }

  Words CandidateTokens() const {
    Words tokens = Words{} + static_cast<uint32_t>(kNothing);
    for (int option = 0; option < query_.candidate_count(); ++option) {
      tokens[option] = query_.ranked[option].token;
    }
    return tokens;
  }

  void WriteForecastInputs(OptionWriter& out) const {
    const Words tokens = CandidateTokens();
    Words standings[kForecastKeys] = {};
    for (int kind = 0; kind < kForecastKeys; ++kind) {
      if (query_.means[kind].evidence == 0) continue;
      const ForecastMean& mean = query_.means[kind];
      DRAFTD_UNROLL_ALL
      for (uint32_t i = 0; i < kMeanFollowers; ++i) {
        standings[kind] |=
            reinterpret_cast<Words>(tokens == mean.followers[i].token()) & StandingAt(mean, i);
      }
    }
    WriteOptionForecastInputs(out, standings, query_.means);
  }

  void WriteCountInputs(OptionWriter& out) const {
    const Words tokens = CandidateTokens();
    Words shares[kCountOrders] = {};
    for (int order = 0; order < kCountOrders; ++order) {
      if (query_.records[order].evidence == 0) continue;
      for (const Follower& follower : query_.records[order].followers) {
        shares[order] |= reinterpret_cast<Words>(tokens == follower.token()) & follower.share();
      }
    }
    WriteOptionCountInputs(out, shares, query_.records);
  }

  const Sources& sources_;
  Query& query_;
};

}  // namespace draftd::blend
