// What comes before a row's draft: taking in its new tokens, and setting up what its queries read.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/tree.h"
#include "kernels/runtime/tasks.h"

namespace draftd::blend {

// Shared by the team: on the GPU it is in shared memory.
struct RowDraft {
  Sources sources;
  TreeState tree;
};

// The whole team calls the methods in the order given. Work that needs no more than a barrier of
// its own can go between them.
template <typename Team>
class Intake {
 public:
  DRAFTD_HD Intake(const BatchView& batch, const Row& row, RowDraft& draft)
      : batch_(batch), row_(row), draft_(draft) {}

  DRAFTD_HD bool drafts() const { return row_.method == Method::kBlend; }

  // It ends with a barrier.
  DRAFTD_HD void Store() const {
    const IndexView index = row_.blend.index;
    const size_t stale_words = row_.blend.indexed == 0 ? index.word_count() : 0;
    DRAFTD_NO_UNROLL
    for (size_t i = Team::index(); i < stale_words; i += Team::kCount) index.words[i] = 0;
    StoreTokens<Team>(batch_, row_);
  }

  // The group that has the shortest job also plans the first round.
  DRAFTD_HD void Index() const {
    if (drafts() && Team::Takes(kOrders)) {
      if (Lanes::index() == 0) SetSources();
      Tree<Lanes>(batch_, row_, draft_.sources, draft_.tree).Begin();
    }
    const SourceView own = OwnText();
    const Position first = row_.blend.indexed;
    const int count = row_.length - row_.blend.indexed;
    Deal<Team>(Team::group(),
               GroupTasks(CeilDiv<uint32_t>(count, kWarpSize) * kInsertJobs, [&](uint32_t task) {
                 const int done = static_cast<int>(task / kInsertJobs * kWarpSize);
                 ForEachLane<Lanes>(Min(count - done, kWarpSize), [&](int i) {
                   RunInsertJob(own, task % kInsertJobs, first + done + i);
                 });
               }));
  }

  // A barrier must come before it, and another before the first query.
  DRAFTD_HD void FindCommon() const {
    if (!drafts() || !row_.blend.tree || !Team::Takes(Team::kGroups - 1)) return;
    FindCommonTokens<Lanes>(draft_.sources.texts, row_.prompt_begin, draft_.sources.common);
  }

 private:
  using Lanes = typename Team::Lanes;

  DRAFTD_HD SourceView OwnText() const {
    return {
        .tokens = row_.text, .index = row_.blend.index, .end = static_cast<Position>(row_.length)};
  }

  DRAFTD_HD void SetSources() const {
    Sources& sources = draft_.sources;
    sources.texts[kOwn] = OwnText();
    sources.texts[kCorpus] = row_.blend.corpus;
    sources.counts = row_.blend.counts;
    sources.forecasts = row_.blend.forecasts;
    sources.head = row_.blend.head;
    sources.head_chain = reinterpret_cast<const HeadForecast*>(batch_.payload + row_.payload_begin +
                                                               row_.blend.head.begin);
    sources.own_tag = row_.blend.tag;
    sources.output_begin = row_.output_begin;
    sources.wide = row_.blend.tree;
  }

  const BatchView& batch_;
  const Row& row_;
  RowDraft& draft_;
};

}  // namespace draftd::blend
