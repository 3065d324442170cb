// One row's turn with blend, as a block of GPU threads takes it: its new tokens and forecasts, and
// then the rounds of its draft.
//
// A round's code must fit the 128 KiB instruction cache, beyond which every instruction takes twice
// as long. That is why so few loops here are unrolled.
#pragma once

#include <cstdint>

#include "kernels/blend/forecast_filing.h"
#include "kernels/blend/forecast_merge.h"
#include "kernels/blend/intake.h"
#include "kernels/blend/query_team.h"
#include "kernels/blend/tree.h"

namespace draftd::blend {

// In a block's shared memory.
template <typename Team>
struct TeamState {
  TeamState() : queries() {}

  RowDraft draft;
  union {
    struct {
      FilingJobs jobs;
      WarpMerge<typename Team::Lanes> merges[Team::kGroups];
    } filing;
    Query queries[kRoundQueries];
  };
};

// The first warps index the new tokens, while the others file the forecasts.
template <typename Team>
DRAFTD_HD void TakeIn(const Intake<Team>& intake, const ForecastFiling& filing, int group,
                      TeamState<Team>& state) {
  filing.Prepare<Team>();
  intake.Store();
  intake.Index();
  if (group < kInsertJobs) return;
  filing.Run<typename Team::Lanes, Team::kGroups - kInsertJobs>(group - kInsertJobs,
                                                                state.filing.merges[group]);
}

// The whole team calls it. One group's lanes call `scorer.Score(sources, query)`, which gives each
// of the query's options its logit.
template <typename Team, typename Scorer>
DRAFTD_HD void RunRow(const BatchView& batch, const Row& row, const Scorer& scorer,
                      TeamState<Team>& state, Outcome& outcome) {
  const int group = Team::group();
  const Intake<Team> intake(batch, row, state.draft);
  TakeIn(intake, ForecastFiling(batch, row, state.filing.jobs), group, state);
  if (!intake.drafts()) return;
  Team::Sync();
  intake.FindCommon();

  using Lanes = typename Team::Lanes;
  const Sources& sources = state.draft.sources;
  const Tree<Lanes> tree(batch, row, sources, state.draft.tree);
  Query* const queries = state.queries;
  for (int slots; (slots = tree.slots()) > 0; Team::Sync()) {
    const auto each_token = [&](auto body) {
      return LaneTasks<Lanes>(slots * kRanked,
                              [body](uint32_t i) { body(i / kRanked, i % kRanked); });
    };
    TeamQueries<Team>(sources, queries, slots, group)
        .Run(tree.next_cursors(),
             each_token([&](int slot, int rank) { tree.NoteToken(slot, queries[slot], rank); }),
             GroupTasks(slots, [&](int slot) { tree.WriteContext(slot, queries[slot].context); }),
             LaneTasks<Lanes>(slots, [&](int slot) { tree.Ask(slot, queries[slot]); }));
    Deal<Team>(group, GroupTasks(slots, [&](int slot) {
                 scorer.Score(sources, queries[slot]);
                 tree.Weigh(slot, queries[slot]);
               }));
    Team::Sync();
    Deal<Team>(group, each_token([&](int slot, int rank) {
                 tree.MakeOffer(slot, rank, tree.PathOdds(slot));
               }));
    Team::Sync();
    Deal<Team>(group, LaneTasks<Lanes>(tree.unsorted(), [&](int place) { tree.Sort(place); }));
    Team::Sync();
    if (group == 0) tree.Plan();
  }
  if (group == 0) tree.Finish(outcome);
}

}  // namespace draftd::blend
