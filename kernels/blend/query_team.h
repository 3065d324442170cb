// A round's queries, as a block of GPU threads makes them.
//
// Each phase is cut into tasks, which the warps take in turn. So one query is spread over many
// warps, and several fill the lanes of code that has little to do for each.
#pragma once

#include <cstdint>

#include "kernels/blend/cursor.h"
#include "kernels/blend/query.h"
#include "kernels/blend/voting_team.h"
#include "kernels/runtime/tasks.h"

namespace draftd::blend {

template <typename Team>
class TeamQueries {
 public:
  using Lanes = typename Team::Lanes;

  DRAFTD_HD TeamQueries(const Sources& sources, Query* queries, int count, int group)
      : sources_(sources), queries_(queries), count_(count), group_(group) {}

  // The whole team calls it. It writes each query's inputs, and one of `next_cursors` for each.
  // `asking` are the tasks that write the questions, and those of `reading` run once the tallies
  // are complete.
  template <typename Reading, typename... Asking>
  DRAFTD_HD void Run(Cursor* next_cursors, const Reading& reading, const Asking&... asking) const {
    const auto voting = [&](int i) { return Voting<Lanes>(sources_, queries_[i]); };
    Phase(asking..., EachQuery([&](int i) { queries_[i].votes.template Clear<Lanes>(); }));
    Phase(EachList([&](int i, int list) { voting(i).LookInText(list); }),
          EachQuery([&](int i) { voting(i).AskCounts(); }),
          EachQuery([&](int i) { voting(i).AskForecasts(); }),
          EachQuery([&](int i) { voting(i).AskCommonTokensAndHead(); }));
    Phase(EachQuery([&](int i) { RankTokens(queries_[i]); }),
          EachQuery([&](int i) { MoveCursor<Lanes>(queries_[i], next_cursors[i]); }));
    Phase(EachList([&](int i, int list) { TallyList(queries_[i], list); }), FindFrequencies(),
          FindStandings(), FindShares());
    Phase(WriteForecastInputs(), SumTallies(), WriteCountInputs(), FindLastSeen(),
          WriteQueryPart<kAboutCursor>());
    Phase(WriteSourceInputs(), reading, WriteOwnInputs(), WriteQuerySources(),
          WriteQueryPart<kAboutCounts>(), WriteQueryPart<kAboutForecasts>());
  }

 private:
  template <typename... Kinds>
  DRAFTD_HD void Phase(const Kinds&... kinds) const {
    Deal<Team>(group_, kinds...);
    Team::Sync();
  }

  // A warp calls body(query's number).
  template <typename Body>
  DRAFTD_HD auto EachQuery(Body body) const {
    return GroupTasks(count_, body);
  }

  // A warp calls body(query's number, list) for each list of occurrences.
  template <typename Body>
  DRAFTD_HD auto EachList(Body body) const {
    return GroupTasks(count_ * kOccurrenceLists,
                      [body](uint32_t i) { body(i / kOccurrenceLists, i % kOccurrenceLists); });
  }

  // A lane calls body(query, option, part) for each of kParts parts of each option.
  template <int kParts, typename Body>
  DRAFTD_HD auto EachOption(Body body) const {
    return LaneTasks<Lanes>(count_ * kOptions * kParts, [this, body](uint32_t i) {
      Query& query = queries_[i / (kOptions * kParts)];
      const auto option = static_cast<int>(i / kParts % kOptions);
      if (IsOption(option, query.candidate_count())) body(query, option, i % kParts);
    });
  }

  static DRAFTD_HD Token TokenOf(const Query& query, int option) {
    return option == kNoneOfThem ? kNothing : query.ranked[option].token;
  }

  DRAFTD_HD auto FindFrequencies() const {
    return EachOption<kSources>([this](Query& query, int option, int source) {
      const Token token = option == kNoneOfThem ? query.context.end()[-1] : TokenOf(query, option);
      query.frequencies[option][source] = CountOf(sources_.texts[source], token);
    });
  }

  DRAFTD_HD auto FindStandings() const {
    return EachOption<kForecastKeys>([this](Query& query, int option, int kind) {
      if (!sources_.has_forecasts()) return;
      query.standings[option][kind] = StandingOf(query.means[kind], TokenOf(query, option));
    });
  }

  DRAFTD_HD auto FindShares() const {
    return EachOption<kCountOrders>([](Query& query, int option, int order) {
      query.shares[option][order] = ShareOf(query.records[order].followers, TokenOf(query, option));
    });
  }

  DRAFTD_HD auto FindLastSeen() const {
    return EachOption<1>([](Query& query, int option, int /*part*/) {
      query.last_seen[option] =
          option == kNoneOfThem ? 0 : query.context.LastSeen(TokenOf(query, option));
    });
  }

  // Each part of the inputs is straight-line code, and its lanes take all the round's options.
  DRAFTD_HD auto WriteForecastInputs() const {
    return EachOption<1>([this](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kOptionTextInputs;
      if (!sources_.has_forecasts()) return ByteWriter(inputs).Zeros<kOptionForecastInputs>();
      WriteTogether<kOptionForecastInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionForecastInputs(out, query.standings[option], query.means);
      });
    });
  }

  DRAFTD_HD auto WriteCountInputs() const {
    return EachOption<1>([](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kOptionMatchInputs;
      WriteTogether<kOptionCountInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionCountInputs(out, query.shares[option], query.records);
      });
    });
  }

  DRAFTD_HD auto WriteSourceInputs() const {
    return EachOption<kSources>([this](Query& query, int option, int source) {
      const bool real = option != kNoneOfThem;
      uint8_t* const inputs = query.inputs.options[option] + source * kOptionSourceInputs;
      WriteTogether<kOptionSourceInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionSourceInputs(out, real ? query.tallies[option].sources[source] : SourceTally{},
                                query.tallies[kNoneOfThem].sources[source],
                                real ? query.frequencies[option][source] : 0,
                                sources_.texts[source].size());
      });
    });
  }

  DRAFTD_HD auto WriteOwnInputs() const {
    return EachOption<1>([](Query& query, int option, int /*part*/) {
      uint8_t* const inputs = query.inputs.options[option] + kSources * kOptionSourceInputs;
      WriteTogether<kOptionOwnInputs>(inputs, [&](ByteWriter& out) {
        WriteOptionOwnInputs(out, option == kNoneOfThem ? Tally{} : query.tallies[option],
                             query.tallies[kNoneOfThem], static_cast<uint32_t>(option),
                             query.last_seen[option]);
      });
    });
  }

  DRAFTD_HD auto WriteQuerySources() const {
    return LaneTasks<Lanes>(count_ * kSources, [this](uint32_t i) {
      WriteQueryInputs(sources_, queries_[i / kSources], i % kSources);
    });
  }

  template <QueryInputPart kPart>
  DRAFTD_HD auto WriteQueryPart() const {
    return LaneTasks<Lanes>(count_,
                            [this](int i) { WriteQueryInputs(sources_, queries_[i], kPart); });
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

  DRAFTD_HD auto SumTallies() const {
    return GroupTasks(CeilDiv(count_ * kSources * kOptions, kWarpSize),
                      [this](int task) { SumTally(task * kWarpSize + Lanes::index()); });
  }

  // Completes one tally of a source. With its neighbours it makes the last the sum of them all.
  DRAFTD_HD void SumTally(uint32_t number) const {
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
  const int group_;
};

}  // namespace draftd::blend
