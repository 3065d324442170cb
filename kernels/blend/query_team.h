// A round's queries, as a block of GPU threads makes them.
//
// Each phase is cut into tasks, which the warps take in turn. So one query is spread over many
// warps, and several fill the lanes of code that has little to do for each.
#pragma once

#include <cstdint>

#include "kernels/blend/cursor.h"
#include "kernels/blend/query.h"

namespace draftd::blend {

template <typename Team>
class TeamQueries {
 public:
  using Lanes = typename Team::Lanes;

  DRAFTD_HD TeamQueries(const Sources& sources, Query* queries, int count)
      : sources_(sources), queries_(queries), count_(count) {}

  // One group calls it for each query, and a barrier must come before Run.
  static DRAFTD_HD void Prepare(Query& query) {
    query.votes.Clear<Lanes>();
    if (Lanes::index() == 0) query.occurrence_count = kIndexProbes;
  }

  // The whole team calls it. It writes each query's inputs, and one of `next_cursors` for each.
  DRAFTD_HD void Run(Cursor* next_cursors) const {
    FindAndVote();
    Team::Sync();
    Tasks<Team> tasks;
    tasks.ForGroups(count_, [&](int i) { Rank(queries_[i]); });
    tasks.ForGroups(count_, [&](int i) { MoveCursor<Lanes>(queries_[i], next_cursors[i]); });
    Team::Sync();
    DescribeOptions();
    Team::Sync();
    WriteInputs();
    Team::Sync();
  }

 private:
  // Each probe of an index has its own place among the occurrences. Those of anchors follow.
  static constexpr int kIndexProbes = kSources * kGroupProbes;

  DRAFTD_HD void FindAndVote() const {
    Tasks<Team> tasks;
    tasks.ForGroups(count_ * kSources,
                    [&](int i) { LookInIndex(queries_[i / kSources], i % kSources); });
    tasks.ForGroups(count_, [&](int i) { FollowAnchors(queries_[i]); });
    tasks.ForGroups(count_, [&](int i) { AskForecastsAndHead(queries_[i]); });
    tasks.ForGroups(count_, [&](int i) { AskCountsAndCommonTokens(queries_[i]); });
  }

  DRAFTD_HD void LookInIndex(Query& query, int source) const {
    const SourceView text = sources_.texts[source];
    const auto probe_of = [&](int lane) {
      const Probe probe = ProbeIndex(text, query.context.end(), lane);
      return Holds(text, probe.position) ? probe : Probe{};
    };
    for (int lane = Lanes::index(); lane < kGroupProbes; lane += Lanes::kCount) {
      const Probe probe = probe_of(lane);
      // A long match is in the tables of the shorter orders too.
      const bool repeated = Lanes::RepeatsEarlier(
          lane, [&](int i) { return i == lane ? probe.position : probe_of(i).position; });
      query.occurrences[source * kGroupProbes + lane] =
          Check(query, text, Unchecked(probe, source, lane, source), repeated);
    }
  }

  // Few of the places near an anchor follow the context's last token, so those are listed first.
  DRAFTD_HD void FollowAnchors(Query& query) const {
    for (int lane = Lanes::index(); lane < kGroupProbes; lane += Lanes::kCount) {
      Probe probes[kAnchors];
      Token previous[kAnchors];
      DRAFTD_UNROLL
      for (int a = 0; a < kAnchors; ++a) {
        const Anchor anchor = query.cursor.anchors[a];
        const SourceView& text = sources_.texts[anchor.source];
        probes[a] = ProbeAnchor(anchor, query.context_length, lane);
        const Position position = probes[a].position;
        previous[a] = Holds(text, position) ? text.tokens[text.Offset(position - 1)] : kNothing;
      }
      DRAFTD_UNROLL
      for (int a = 0; a < kAnchors; ++a) {
        if (previous[a] == kNothing) continue;
        if (probes[a].route == Route::kNearby && previous[a] != query.context.end()[-1]) continue;
        query.occurrences[AtomicAdd(query.occurrence_count, 1)] =
            Unchecked(probes[a], kSources + a, lane, query.cursor.anchors[a].source);
      }
    }
    Lanes::Sync();
    const uint32_t count = query.occurrence_count;
    for (uint32_t i = kIndexProbes + Lanes::index(); i < count; i += Lanes::kCount) {
      const Occurrence occurrence = query.occurrences[i];
      query.occurrences[i] = Check(query, sources_.texts[occurrence.source], occurrence, false);
    }
  }

  // Casts a real occurrence's vote. Any other is returned as none.
  DRAFTD_HD Occurrence Check(Query& query, const SourceView& text, Occurrence occurrence,
                             bool repeated) const {
    // A banned token is dropped before the vote, so that its place and its probability go to
    // tokens that can come.
    if (occurrence.position == 0 || !Verify(text, query.context, sources_.own_tag, occurrence) ||
        repeated || !query.mask.Allows(occurrence.token)) {
      return {};
    }
    query.probe_origins[occurrence.probe] = occurrence.origin();
    query.votes.Add(Ballot::Cast(occurrence.token, occurrence.vote(), occurrence.probe));
    return occurrence;
  }

  DRAFTD_HD void AskForecastsAndHead(Query& query) const {
    constexpr int kOfMeans = kForecastKeys * kVotersInMean;
    for (int kind = Lanes::index(); sources_.has_forecasts() && kind < kForecastKeys;
         kind += Lanes::kCount) {
      query.means[kind] =
          FindMean(sources_.forecasts.sets, {query.context.end(), query.context_length, kind});
    }
    const HeadOpinion opinion = FindOpinion<Lanes>(sources_.head, sources_.head_chain,
                                                   query.context.end(), query.context_length);
    WriteOnce<Lanes>(query.opinion, opinion);
    const int voters = kOfMeans + (opinion.exists() ? kForecastTokens : 0);
    for (int i = (sources_.has_forecasts() ? 0 : kOfMeans) + Lanes::index(); i < voters;
         i += Lanes::kCount) {
      const int kind = i / kVotersInMean;
      VoteIfAllowed(query, i < kOfMeans ? ForecastBallot(query.means[kind], kind, i % kVotersInMean)
                                        : HeadBallot(sources_.head, opinion, i - kOfMeans));
    }
  }

  DRAFTD_HD void AskCountsAndCommonTokens(Query& query) const {
    for (int order = Lanes::index(); order < kCountOrders; order += Lanes::kCount) {
      query.records[order] = FindRecord(sources_.counts, query.context.end(), order);
    }
    Lanes::Sync();
    for (int i = Lanes::index(); sources_.counts.set_count > 0 && i < kCountOrders * kFollowers;
         i += Lanes::kCount) {
      const int order = i / kFollowers;
      VoteIfAllowed(query, FollowerBallot(query.records[order], MixingWeight(query.records, order),
                                          order, i % kFollowers));
    }
    for (int i = Lanes::index(); sources_.wide && i < kCommonTokens; i += Lanes::kCount) {
      const CommonToken common = sources_.common[i];
      VoteIfAllowed(query, Ballot::Cast(common.token, common.votes, kFirstCommonToken + i));
    }
  }

  static DRAFTD_HD void VoteIfAllowed(Query& query, Ballot ballot) {
    if (ballot.votes() > 0 && query.mask.Allows(ballot.token)) query.votes.Add(ballot);
  }

  static DRAFTD_HD void Rank(Query& query) {
    const uint32_t tokens = query.votes.Rank<Lanes>(query.ranked);
    if (Lanes::index() == 0) query.token_count = tokens;
    for (int i = Lanes::index(); i < kOptions * kSources; i += Lanes::kCount) {
      query.tallies[i / kSources].sources[i % kSources] = {};
    }
    for (int i = Lanes::index(); i < kOptions; i += Lanes::kCount) query.tallies[i].ClearAnchors();
  }

  // Has a lane call body(query, option, part) for each of kParts parts of each option.
  template <int kParts, typename Body>
  DRAFTD_HD void ForOptions(Tasks<Team>& tasks, Body body) const {
    tasks.ForLanes(count_ * kOptions * kParts, [&](uint32_t i) {
      Query& query = queries_[i / (kOptions * kParts)];
      const auto option = static_cast<int>(i / kParts % kOptions);
      if (IsOption(option, query.candidate_count())) body(query, option, i % kParts);
    });
  }

  DRAFTD_HD void DescribeOptions() const {
    const auto token_of = [](const Query& query, int option) {
      return option == kNoneOfThem ? kNothing : query.ranked[option].token;
    };
    Tasks<Team> tasks;
    tasks.ForGroups(count_ * kSources,
                    [&](int i) { TallySource(queries_[i / kSources], i % kSources); });
    ForOptions<kSources>(tasks, [&](Query& query, int option, int source) {
      const Token token = option == kNoneOfThem ? query.context.end()[-1] : token_of(query, option);
      query.frequencies[option][source] = CountOf(sources_.texts[source], token);
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      query.last_seen[option] =
          option == kNoneOfThem ? 0 : query.context.LastSeen(token_of(query, option));
    });
    ForOptions<kCountOrders>(tasks, [&](Query& query, int option, int order) {
      query.shares[option][order] =
          ShareOf(query.records[order].followers, token_of(query, option));
    });
    if (!sources_.has_forecasts()) return;
    ForOptions<kForecastKeys>(tasks, [&](Query& query, int option, int kind) {
      query.standings[option][kind] =
          StandingIn(query.means[kind], static_cast<uint32_t>(token_of(query, option)));
    });
  }

  static DRAFTD_HD Tally& TallyFor(Query& query, Token token) {
    int option = kNoneOfThem;
    DRAFTD_UNROLL
    for (int i = 0; i < kCandidates; ++i) option = query.ranked[i].token == token ? i : option;
    return query.tallies[option];
  }

  // The last tally takes the tokens that are no candidates, until it becomes the sum of all.
  DRAFTD_HD void TallySource(Query& query, int source) const {
    const Position end = sources_.texts[source].end;
    const Occurrence* const indexed = query.occurrences + source * kGroupProbes;
    const uint32_t count = query.occurrence_count - kGroupProbes;
    for (uint32_t i = Lanes::index(); i < count; i += Lanes::kCount) {
      const Occurrence found = i < kGroupProbes ? indexed[i] : query.occurrences[kGroupProbes + i];
      if (found.position == 0 || found.source != source) continue;
      Tally& tally = TallyFor(query, found.token);
      SourceTally one = {};
      one.Add(found, end, found.is_in_output(sources_.output_begin));
      tally.sources[source].MergeAtomically(one);
      tally.AddAnchors(found, query.cursor);
    }
    Lanes::Sync();
    for (int i = Lanes::index(); i < kGroupProbes; i += Lanes::kCount) {
      const Occurrence found = indexed[i];
      SourceTally& tally = TallyFor(query, found.token).sources[source];
      if (found.position != 0 && static_cast<uint32_t>(found.match_length()) == tally.longest()) {
        AtomicAdd(tally.at_longest, 1);
      }
    }
    Lanes::Sync();
    SourceTally all = {};
    for (int i = Lanes::index(); i < kOptions; i += Lanes::kCount) {
      all.Merge(query.tallies[i].sources[source]);
    }
    all.Reduce<Lanes>();
    WriteOnce<Lanes>(query.tallies[kNoneOfThem].sources[source], all);
  }

  // Each part of the inputs is straight-line code, and its lanes take all the round's options.
  DRAFTD_HD void WriteInputs() const {
    Tasks<Team> tasks;
    ForOptions<kSources>(tasks, [&](Query& query, int option, int source) {
      const bool real = option != kNoneOfThem;
      ByteWriter out(query.inputs.options[option] + source * kOptionSourceInputs);
      WriteOptionSourceInputs(out, real ? query.tallies[option].sources[source] : SourceTally{},
                              query.tallies[kNoneOfThem].sources[source],
                              real ? query.frequencies[option][source] : 0,
                              sources_.texts[source].size());
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      ByteWriter out(query.inputs.options[option] + kOptionTextInputs);
      if (!sources_.has_forecasts()) return out.Zeros<kOptionForecastInputs>();
      WriteOptionForecastInputs(out, query.standings[option], query.means);
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      ByteWriter out(query.inputs.options[option] + kSources * kOptionSourceInputs);
      WriteOptionOwnInputs(out, option == kNoneOfThem ? Tally{} : query.tallies[option],
                           query.tallies[kNoneOfThem], static_cast<uint32_t>(option),
                           query.last_seen[option]);
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      ByteWriter out(query.inputs.options[option] + kOptionMatchInputs);
      WriteOptionCountInputs(out, query.shares[option], query.records);
    });
    tasks.ForGroups(kQueryInputParts, [&](int part) {
      for (int i = Lanes::index(); i < count_; i += Lanes::kCount) {
        WriteQueryInputs(sources_, queries_[i], part);
      }
    });
  }

  const Sources& sources_;
  Query* const queries_;
  const int count_;
};

}  // namespace draftd::blend
