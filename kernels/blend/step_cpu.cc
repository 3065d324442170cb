#include "kernels/blend/step_cpu.h"

#include <algorithm>

#include "kernels/blend/head_inputs.h"
#include "kernels/blend/query_cpu.h"
#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

// For the token at `token`, which has kLongestOrder before it.
void FetchInsertion(const IndexView& index, int job, const Token* token) {
  job == kOrders ? Prefetch(&CounterFor(index, *token)) : Prefetch(&BucketFor(index, job, token));
}

void Score(const CpuScorer& scorer, QueryState& query, int32_t* logits) {
  const int candidates = query.candidate_count();
  scorer.Score(query.inputs, candidates, logits);
  if (!query.opinion.exists()) return;
  WriteHeadInputs<SoloTeam>(query, logits);
  scorer.Score(query.head_inputs, candidates, logits);
}

// Some of a call's rows, by their place in it.
struct RowList {
  void Add(int32_t row) { rows[size++] = row; }
  const int32_t* begin() const { return rows; }
  const int32_t* end() const { return rows + size; }

  int32_t rows[kInterleavedRows];
  int size = 0;
};

class Interleaving {
 public:
  explicit Interleaving(std::span<const RowRef> rows) : rows_(rows) {}

  // Indexes the new tokens, and returns the rows that draft.
  RowList Begin() {
    constexpr int32_t kFetchedTokens = 8;
    RowList rows;
    for (int32_t i = 0; i < std::ssize(rows_); ++i) {
      const Row& row = rows_[i].row();
      if (row.index != IndexKind::kBlend) continue;
      rows.Add(i);
      PrefetchOccurrence({.tokens = row.text}, row.stored);
      if (row.blend.trail != nullptr) Prefetch(row.blend.trail + Max(row.blend.resume, 0));
    }
    for (const int32_t i : rows) {
      const Row& row = rows_[i].row();
      StoreTokens<SingleLane>(*rows_[i].batch, row);
      const int32_t first =
          std::max({row.blend.indexed, row.length - kFetchedTokens, kLongestOrder});
      for (int32_t at = first; at < row.length; ++at) {
        DRAFTD_UNROLL
        for (int job = 0; job < kInsertJobs; ++job) {
          FetchInsertion(row.blend.index, job, row.text + at);
        }
      }
    }
    RowList drafting;
    for (const int32_t i : rows) {
      if (!step(i).Begin()) continue;
      drafting.Add(i);
      query(i).FetchBuckets();
    }
    return drafting;
  }

  // Makes query `number` of each row, and returns the rows that want another.
  RowList Round(const RowList& rows, int number, const CpuScorer& scorer,
                const QueryObserver& observer) {
    RowList going_on;
    for (int place = -1; place < rows.size; ++place) {
      if (place + 1 < rows.size) query(rows.rows[place + 1]).ListProbes();
      if (place < 0) continue;
      const int32_t i = rows.rows[place];
      StepState& state = states_[i];
      query(i).Finish(state.cursors[number]);
      Score(scorer, state.query, state.logits);
      if (observer) observer(rows_[i].index, state.query);
      step(i).Extend(number);
      if (state.finished) continue;
      going_on.Add(i);
      query(i).FetchBuckets();
    }
    return going_on;
  }

 private:
  RowStep<SoloTeam> step(int32_t i) {
    return {*rows_[i].batch, rows_[i].row(), rows_[i].outcome(), states_[i]};
  }
  SerialQuery query(int32_t i) { return {states_[i].query, step(i).NextQuery()}; }

  const std::span<const RowRef> rows_;
  StepState states_[kInterleavedRows];
};

DRAFTD_SIMD_CLONES void StepRows(std::span<const RowRef> all, const CpuScorer& scorer,
                                 const QueryObserver& observer) {
  Interleaving interleaving(all);
  RowList rows = interleaving.Begin();
  for (int number = 0; rows.size > 0; ++number) {
    rows = interleaving.Round(rows, number, scorer, observer);
  }
}

}  // namespace

void StepOnCpu(std::span<const RowRef> rows, const CpuScorer& scorer,
               const QueryObserver& observer) {
  StepRows(rows, scorer, observer);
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
