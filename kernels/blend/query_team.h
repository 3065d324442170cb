// A round's queries, as a block of GPU threads makes them.
//
// Each phase is cut into tasks, which the warps take in turn. So one query is spread over many
// warps, and several fill the lanes of code that has little to do for each. Long tasks come first.
#pragma once

#include <cstdint>

#include "kernels/blend/cursor.h"
#include "kernels/blend/query.h"
#include "kernels/blend/voting_team.h"

namespace draftd::blend {

// The whole team calls the phases in the order given, with a barrier after each.
template <typename Team>
class TeamQueries {
 public:
  using Lanes = typename Team::Lanes;

  DRAFTD_HD TeamQueries(const Sources& sources, Query* queries, int count)
      : sources_(sources), queries_(queries), count_(count) {}

  // The questions can be written meanwhile.
  DRAFTD_HD void Clear(Tasks<Team>& tasks) const {
    tasks.ForGroups(count_, [&](int i) { queries_[i].votes.template Clear<Lanes>(); });
  }

  DRAFTD_HD void Vote(Tasks<Team>& tasks) const {
    const auto voting = [&](int i) { return Voting<Lanes>(sources_, queries_[i]); };
    ForLists(tasks, [&](int i, int list) { voting(i).LookInText(list); });
    tasks.ForGroups(count_, [&](int i) { voting(i).AskCounts(); });
    tasks.ForGroups(count_, [&](int i) { voting(i).AskForecasts(); });
    tasks.ForGroups(count_, [&](int i) { voting(i).AskCommonTokensAndHead(); });
  }

  // It also writes one of `next_cursors` for each query.
  DRAFTD_HD void Rank(Tasks<Team>& tasks, Cursor* next_cursors) const {
    tasks.ForGroups(count_, [&](int i) { RankTokens(queries_[i]); });
    tasks.ForGroups(count_, [&](int i) { MoveCursor<Lanes>(queries_[i], next_cursors[i]); });
  }

  DRAFTD_HD void TallyOptions(Tasks<Team>& tasks) const {
    ForLists(tasks, [&](int i, int list) { TallyList(queries_[i], list); });
    ForOptions<kSources>(tasks, [&](Query& query, int option, int source) {
      const Token token =
          option == kNoneOfThem ? query.context.end()[-1] : query.ranked[option].token;
      query.frequencies[option][source] = CountOf(sources_.texts[source], token);
    });
  }

  DRAFTD_HD void DescribeOptions(Tasks<Team>& tasks) const {
    const auto token_of = [](const Query& query, int option) {
      return option == kNoneOfThem ? kNothing : query.ranked[option].token;
    };
    tasks.ForGroups(CeilDiv(count_ * kSources * kOptions, kWarpSize),
                    [&](int task) { SumTallies(task * kWarpSize + Lanes::index()); });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      const uint32_t seen = query.context.LastSeen(token_of(query, option));
      query.last_seen[option] = option == kNoneOfThem ? 0 : seen;
    });
    ForOptions<kCountOrders>(tasks, [&](Query& query, int option, int order) {
      query.shares[option][order] =
          ShareOf(query.records[order].followers, token_of(query, option));
    });
    if (!sources_.has_forecasts()) return;
    ForOptions<kForecastKeys>(tasks, [&](Query& query, int option, int kind) {
      query.standings[option][kind] = StandingOf(query.means[kind], token_of(query, option));
    });
  }

  // Each part of the inputs is straight-line code, and its lanes take all the round's options.
  DRAFTD_HD void WriteInputs(Tasks<Team>& tasks) const {
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kOptionTextInputs;
      if (!sources_.has_forecasts()) return ByteWriter(inputs).Zeros<kOptionForecastInputs>();
      WriteTogether<kOptionForecastInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionForecastInputs(out, query.standings[option], query.means);
      });
    });
    ForOptions<kSources>(tasks, [&](Query& query, int option, int source) {
      const bool real = option != kNoneOfThem;
      uint8_t* const inputs = query.inputs.options[option] + source * kOptionSourceInputs;
      WriteTogether<kOptionSourceInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionSourceInputs(out, real ? query.tallies[option].sources[source] : SourceTally{},
                                query.tallies[kNoneOfThem].sources[source],
                                real ? query.frequencies[option][source] : 0,
                                sources_.texts[source].size());
      });
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kSources * kOptionSourceInputs;
      WriteTogether<kOptionOwnInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionOwnInputs(out, option == kNoneOfThem ? Tally{} : query.tallies[option],
                             query.tallies[kNoneOfThem], static_cast<uint32_t>(option),
                             query.last_seen[option]);
      });
    });
    ForOptions<1>(tasks, [&](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kOptionMatchInputs;
      WriteTogether<kOptionCountInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionCountInputs(out, query.shares[option], query.records);
      });
    });
    tasks.ForGroups(kQueryInputParts, [&](int part) {
      ForEachLane<Lanes>(count_, [&](int i) { WriteQueryInputs(sources_, queries_[i], part); });
    });
  }

 private:
  // Has a warp call body(query's number, list) for each list of occurrences.
  template <typename Body>
  DRAFTD_HD void ForLists(Tasks<Team>& tasks, Body body) const {
    tasks.ForGroups(count_ * kOccurrenceLists,
                    [&](uint32_t i) { body(i / kOccurrenceLists, i % kOccurrenceLists); });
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

  static DRAFTD_HD void RankTokens(Query& query) {
    const uint32_t tokens = query.votes.Rank<Lanes>(query.ranked);
    if (Lanes::index() == 0) query.token_count = tokens;
    ZeroTogether<Lanes>(query.tallies);
  }

  static DRAFTD_HD int OptionOf(const Query& query, Token token) {
    int option = kNoneOfThem;
    DRAFTD_UNROLL
    for (int i = 0; i < kCandidates; ++i) option = query.ranked[i].token == token ? i : option;
    return option;
  }

  // For now the last tally takes the tokens that are no candidates. And at_longest has the longest
  // match from the index, above the number of such matches.
  DRAFTD_HD void TallyList(Query& query, int list) const {
    const int end = list < kSources ? (list + 1) * kGroupProbes : query.occurrence_count;
    DRAFTD_NO_UNROLL
    for (int first = list * kGroupProbes; first < end; first += kWarpSize) {
      const int i = first + Lanes::index();
      const Occurrence found = i < end ? query.occurrences[i] : Occurrence{};
      const int option = OptionOf(query, found.token);
      const uint32_t length = found.match_length();
      const uint32_t alike =
          list < kSources ? Lanes::Alike(found.position == 0 ? ~0U : length * kOptions + option)
                          : 0;
      if (found.position == 0) continue;
      SourceTally one = {};
      one.Add(found, sources_.texts[found.source].end, found.is_in_output(sources_.output_begin));
      one.at_longest = alike == 0 ? 0 : length << 8 | PopCount(alike);
      const Cursor cursor = query.cursor;
      query.tallies[option].sources[found.source].MergeAtomically(one);
      query.tallies[option].AddAnchors(found, cursor);
    }
  }

  // Completes one tally of a source. With its neighbours it makes the last the sum of them all.
  DRAFTD_HD void SumTallies(uint32_t number) const {
    const bool real = number / (kSources * kOptions) < static_cast<uint32_t>(count_);
    const uint32_t option = number % kOptions;
    SourceTally& place = queries_[real ? number / (kSources * kOptions) : 0]
                             .tallies[option]
                             .sources[number / kOptions % kSources];
    SourceTally tally = real ? place : SourceTally{};
    tally.at_longest = tally.at_longest >> 8 == tally.longest() ? tally.at_longest & 0xff : 0;
    if (real) place.at_longest = tally.at_longest;
    DRAFTD_NO_UNROLL
    for (int apart = 1; apart < kOptions; apart *= 2) tally.Merge(Swap<Lanes>(tally, apart));
    if (real && option == kNoneOfThem) place = tally;
  }

  const Sources& sources_;
  Query* const queries_;
  const int count_;
};

}  // namespace draftd::blend
