// One row's turn with blend, as a block of GPU threads takes it: its new tokens and forecasts, and
// then the rounds of its draft.
#pragma once

#include <cstdint>

#include "kernels/blend/forecast_filing.h"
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
      MergeSpace spaces[Team::kGroups];
    } filing;
    Query queries[kRoundQueries];
  };
};

// The whole team calls it. One group's lanes call `scorer.Score(sources, query)`, which gives each
// of the query's options its logit.
template <typename Team, typename Scorer>
DRAFTD_HD void RunRow(const BatchView& batch, const Row& row, const Scorer& scorer,
                      TeamState<Team>& state, Outcome& outcome) {
  const Intake<Team> intake(batch, row, state.draft);
  const ForecastFiling filing(batch, row, state.filing.jobs);
  filing.Prepare<Team>();
  intake.Store();
  intake.Index();
  filing.Run<typename Team::Lanes, Team::kGroups>(Team::group(), state.filing.spaces[Team::group()]);
  if (!intake.drafts()) return;
  Team::Sync();
  intake.FindCommon();

  const Sources& sources = state.draft.sources;
  const Tree<typename Team::Lanes> tree(batch, row, sources, state.draft.tree);
  Query* const queries = state.queries;
  for (int slots; (slots = tree.slots()) > 0; Team::Sync()) {
    Tasks<Team> tasks;
    tasks.ForGroups(slots, [&](int slot) { tree.Ask(slot, queries[slot]); });
    tasks.ForGroups(slots, [&](int slot) { TeamQueries<Team>::Prepare(queries[slot]); });
    Team::Sync();
    TeamQueries<Team>(sources, queries, slots).Run(tree.next_cursors());
    Tasks<Team>().ForGroups(slots, [&](int slot) {
      scorer.Score(sources, queries[slot]);
      tree.Weigh(slot, queries[slot]);
    });
    Team::Sync();
    Tasks<Team>().ForLanes(slots * kRanked, [&](uint32_t i) {
      const auto slot = static_cast<int>(i / kRanked);
      tree.MakeOffer(slot, i % kRanked, tree.PathOdds(slot));
    });
    Team::Sync();
    Tasks<Team>().ForLanes(tree.unsorted(), [&](int place) { tree.Sort(place); });
    Team::Sync();
    if (Team::Takes(0)) tree.Plan();
  }
  if (Team::Takes(0)) tree.Finish(outcome);
}

}  // namespace draftd::blend
