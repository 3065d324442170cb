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

  const Sources& sources = state.draft.sources;
  const Tree<typename Team::Lanes> tree(batch, row, sources, state.draft.tree);
  Query* const queries = state.queries;
  Tasks<Team> tasks(group);
  for (int slots; (slots = tree.slots()) > 0; tasks.Sync()) {
    const TeamQueries<Team> round(sources, queries, slots);
    tasks.ForGroups(slots, [&](int slot) { tree.WriteContext(slot, queries[slot].context); });
    tasks.ForLanes(slots, [&](int slot) { tree.Ask(slot, queries[slot]); });
    round.Clear(tasks);
    tasks.Sync();
    round.Vote(tasks);
    tasks.Sync();
    round.Rank(tasks, tree.next_cursors());
    tasks.Sync();
    round.TallyOptions(tasks);
    tasks.Sync();
    round.DescribeOptions(tasks);
    tasks.Sync();
    round.WriteInputs(tasks);
    tasks.ForLanes(slots * kRanked, [&](uint32_t i) {
      tree.NoteToken(i / kRanked, queries[i / kRanked], i % kRanked);
    });
    tasks.Sync();
    tasks.ForGroups(slots, [&](int slot) {
      scorer.Score(sources, queries[slot]);
      tree.Weigh(slot, queries[slot]);
    });
    tasks.Sync();
    tasks.ForLanes(slots * kRanked, [&](uint32_t i) {
      tree.MakeOffer(i / kRanked, i % kRanked, tree.PathOdds(i / kRanked));
    });
    tasks.Sync();
    tasks.ForLanes(tree.unsorted(), [&](int place) { tree.Sort(place); });
    tasks.Sync();
    if (group == 0) tree.Plan();
  }
  if (group == 0) tree.Finish(outcome);
}

}  // namespace draftd::blend
