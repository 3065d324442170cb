#include "kernels/blend/step_cpu.h"

#include <algorithm>

#include "kernels/blend/forecast_filing.h"
#include "kernels/blend/forecast_merge.h"
#include "kernels/blend/head_inputs.h"
#include "kernels/blend/intake.h"
#include "kernels/blend/query_cpu.h"

namespace draftd::blend {
namespace {

// For the token at `token`, which has kLongestOrder before it.
void FetchInsertion(const IndexView& index, int job, const Token* token) {
  job == kOrders ? Prefetch(&CounterFor(index, *token)) : Prefetch(&BucketFor(index, job, token));
}

// One row's step, in parts that a core can put other work between, or that several cores can share.
// It must not move once it is bound.
class RowStep {
 public:
  void Bind(const RowRef& row) { ref_ = row; }

  Tree<SingleLane> tree() { return {*ref_.batch, ref_.row(), draft_.sources, draft_.tree}; }
  bool drafts() { return intake().drafts(); }

  // Two stages of loading what TakeTokens reads.
  void FetchText() const {
    const Row& row = ref_.row();
    PrefetchOccurrence({.tokens = row.text}, row.stored);
    if (row.blend.trail != nullptr) Prefetch(row.blend.trail + Max(row.blend.resume, 0));
  }
  void Store() {
    constexpr int32_t kFetchedTokens = 8;
    const Row& row = ref_.row();
    intake().Store();
    const int32_t first = std::max({row.blend.indexed, row.length - kFetchedTokens, kLongestOrder});
    for (int32_t at = first; at < row.length; ++at) {
      DRAFTD_UNROLL
      for (int job = 0; job < kInsertJobs; ++job)
        FetchInsertion(row.blend.index, job, row.text + at);
    }
  }
  void Index() {
    intake().Index();
    intake().FindCommon();
  }

  void Ask(int slot) {
    tree().WriteContext(slot, questions_[slot].context);
    tree().Ask(slot, questions_[slot]);
  }
  void FetchBuckets(int slot) const { blend::FetchBuckets(draft_.sources, questions_[slot]); }
  void ListProbes(int slot, Query& query) const {
    static_cast<Question&>(query) = questions_[slot];
    SerialQuery(draft_.sources, query).ListProbes();
  }
  void Answer(int slot, Query& query, const CpuScorer& scorer) {
    SerialQuery(draft_.sources, query).Finish(tree().next_cursors()[slot]);
    scorer.Score(query.inputs, query.candidate_count(), query.logits);
    if (query.opinion.exists()) {
      WriteHeadInputs<SingleLane>(draft_.sources, query);
      scorer.Score(query.head_inputs, query.candidate_count(), query.logits);
    }
    for (int rank = 0; rank < kRanked; ++rank) tree().NoteToken(slot, query, rank);
    tree().Weigh(slot, query);
  }

  // Returns whether another round follows.
  bool EndRound() {
    const Tree<SingleLane> tree = this->tree();
    for (int slot = 0; slot < tree.slots(); ++slot) {
      const Odds path = tree.PathOdds(slot);
      for (int rank = 0; rank < kRanked && path > 0; ++rank) tree.MakeOffer(slot, rank, path);
    }
    for (int place = 0; place < tree.unsorted(); ++place) tree.Sort(place);
    tree.Plan();
    if (tree.slots() == 0) tree.Finish(ref_.outcome());
    return tree.slots() > 0;
  }

 private:
  Intake<SoloTeam> intake() { return {*ref_.batch, ref_.row(), draft_}; }

  RowRef ref_;
  RowDraft draft_;
  Question questions_[kRoundQueries];
};

// Rows that take turns on one core, so that one's cache misses overlap another's work.
class Interleaving {
 public:
  Interleaving(const CpuScorer& scorer, const QueryObserver& observer)
      : scorer_(scorer), observer_(observer) {}

  void Run(std::span<const RowRef> rows) {
    Begin(rows);
    while (count_ > 0) {
      int going_on = 0;
      turns_[0].step->ListProbes(0, *next_);
      for (int i = 0; i < count_; ++i) {
        MakeQueries(turns_[i], i + 1 < count_ ? turns_[i + 1].step : nullptr);
        if (!turns_[i].step->EndRound()) continue;
        Ask(*turns_[i].step);
        turns_[going_on++] = turns_[i];
      }
      count_ = going_on;
    }
  }

 private:
  struct Turn {
    RowStep* step;
    const RowRef* row;
  };

  void Begin(std::span<const RowRef> rows) {
    int count = 0;
    for (const RowRef& row : rows) {
      if (row.row().index != IndexKind::kBlend) continue;
      turns_[count] = {&steps_[count], &row};
      steps_[count].Bind(row);
      steps_[count++].FetchText();
    }
    for (RowStep& step : std::span(steps_, count)) step.Store();
    for (const Turn turn : std::span(turns_, count)) {
      FilingJobs jobs;
      const ForecastFiling filing(*turn.row->batch, turn.row->row(), jobs);
      filing.Prepare<SoloTeam>();
      filing.Run<SingleLane, 1>(0, MergeOnCore);
      turn.step->Index();
      if (!turn.step->drafts()) continue;
      Ask(*turn.step);
      turns_[count_++] = turn;
    }
  }

  static void Ask(RowStep& step) {
    for (int slot = 0; slot < step.tree().slots(); ++slot) {
      step.Ask(slot);
      step.FetchBuckets(slot);
    }
  }

  // The row's first probes have been listed, and it leaves those of the row `after` it listed. A
  // guess that has failed would count for nothing, so it and the rest are left out.
  void MakeQueries(const Turn& turn, const RowStep* after) {
    const Tree<SingleLane> tree = turn.step->tree();
    int slot = 0;
    for (; slot < tree.slots() && tree.PathOdds(slot) > 0; ++slot) {
      std::swap(current_, next_);
      const bool last = slot + 1 == tree.slots();
      if (const RowStep* next = last ? after : turn.step)
        next->ListProbes(last ? 0 : slot + 1, *next_);
      turn.step->Answer(slot, *current_, scorer_);
      if (observer_) observer_(turn.row->index, *current_);
    }
    if (slot < tree.slots() && after != nullptr) after->ListProbes(0, *next_);
  }

  const CpuScorer& scorer_;
  const QueryObserver& observer_;
  RowStep steps_[kInterleavedRows];
  Turn turns_[kInterleavedRows];  // Of the rows that want another round.
  int count_ = 0;
  // While one query is made, the next one's text is on its way from memory.
  Query queries_[2];
  Query* current_ = &queries_[0];
  Query* next_ = &queries_[1];
};

DRAFTD_SIMD_CLONES void StepRows(std::span<const RowRef> rows, const CpuScorer& scorer,
                                 const QueryObserver& observer) {
  Interleaving(scorer, observer).Run(rows);
}

// The parts of a row that a crew shares. Each is compiled for the processor by itself.
constexpr uint32_t kFilingParts = kMostThreadsPerRow;

DRAFTD_SIMD_CLONES void TakeIn(RowStep& step, const ForecastFiling& filing, int part) {
  if (part > 0) return filing.Run<SingleLane, kFilingParts>(part - 1, MergeOnCore);
  step.Store();
  step.Index();
}

DRAFTD_SIMD_CLONES void MakeQuery(RowStep& step, int slot, const CpuScorer& scorer) {
  Query query;
  step.FetchBuckets(slot);
  step.ListProbes(slot, query);
  step.Answer(slot, query, scorer);
}

DRAFTD_SIMD_CLONES void Lead(const RowRef& row, const CpuScorer& scorer, Crew::Loop& loop) {
  RowStep step;
  step.Bind(row);
  step.FetchText();
  FilingJobs jobs;
  const ForecastFiling filing(*row.batch, row.row(), jobs);
  filing.Prepare<SoloTeam>();
  loop.Run(row.row().blend.forecasts.count > 0 ? 1 + kFilingParts : 1,
           [&](int part) { TakeIn(step, filing, part); });
  do {
    const int slots = step.tree().slots();
    for (int slot = 0; slot < slots; ++slot) step.Ask(slot);
    loop.Run(slots, [&](int slot) { MakeQuery(step, slot, scorer); });
  } while (step.EndRound());
}

}  // namespace

void StepOnCpu(std::span<const RowRef> rows, const CpuScorer& scorer,
               const QueryObserver& observer) {
  StepRows(rows, scorer, observer);
}

void StepWithCrew(const RowRef& row, const CpuScorer& scorer, Crew::Loop& loop) {
  Lead(row, scorer, loop);
}

void FeedOnCpu(std::span<const Feed> feeds, int job) {
  for (const Feed& feed : feeds) {
    const Token* const line = feed.tokens + kLongestOrder;
    for (uint32_t i = 0; i < kLineTokens && feed.tag != kContextTag; ++i) {
      FetchInsertion(feed.index, job, line + i);
    }
    // Storing a line changes the counters, which are this job's.
    if (job == kOrders) StoreLine<SingleLane>(feed);
    IndexLine<SingleLane>(feed, job);
  }
}

void BuildIndexOnCpu(const SourceView& source) {
  std::fill_n(source.index.words, source.index.word_count(), 0);
  // One table at a time, so that it has the cache to itself. A large one misses the cache at
  // every insertion even so, and fetching ahead overlaps those misses.
  constexpr uint32_t kAhead = 32;
  for (int job = 0; job < kInsertJobs; ++job) {
    for (uint32_t offset = source.size(); offset-- > 0;) {
      if (offset >= kAhead + kLongestOrder) {
        FetchInsertion(source.index, job, source.tokens + offset - kAhead);
      }
      RunInsertJob(source, job, source.begin + offset);
    }
  }
}

}  // namespace draftd::blend
