#include "kernels/blend/step_cpu.h"

#include <algorithm>

#include "kernels/blend/query_cpu.h"
#include "kernels/blend/step.h"

namespace draftd::blend {
namespace {

// For the token at `token`, which has kLongestOrder before it.
void FetchInsertion(const IndexView& index, const Token* token) {
  for (int order = 0; order < kOrders; ++order) Prefetch(&BucketFor(index, order, token));
  Prefetch(&CounterFor(index, *token));
}

// Some of a batch's rows, by number.
struct RowList {
  void Add(int32_t row) { rows[size++] = row; }
  const int32_t* begin() const { return rows; }
  const int32_t* end() const { return rows + size; }

  int32_t rows[kInterleavedRows];
  int size = 0;
};

class Interleaving {
 public:
  explicit Interleaving(const BatchView& batch) : batch_(batch) {}

  // Indexes the new tokens, and returns the rows that draft.
  RowList Begin() {
    constexpr int32_t kFetchedTokens = 8;
    RowList rows;
    for (int32_t i = 0; i < batch_.row_count; ++i) {
      const Row& row = batch_.rows[i];
      if (row.index != IndexKind::kBlend) continue;
      rows.Add(i);
      PrefetchOccurrence({.tokens = row.text}, row.stored);
      if (row.blend.trail != nullptr) Prefetch(row.blend.trail + Max(row.blend.resume, 0));
    }
    for (const int32_t i : rows) {
      const Row& row = batch_.rows[i];
      StoreTokens<SingleLane>(batch_, row);
      const int32_t first =
          std::max({row.blend.indexed, row.length - kFetchedTokens, kLongestOrder});
      for (int32_t at = first; at < row.length; ++at) {
        FetchInsertion(row.blend.index, row.text + at);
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
                const QueryObserver& observer, int32_t first_row) {
    RowList going_on;
    for (int place = -1; place < rows.size; ++place) {
      if (place + 1 < rows.size) query(rows.rows[place + 1]).ListProbes();
      if (place < 0) continue;
      const int32_t i = rows.rows[place];
      StepState& state = states_[i];
      query(i).Finish(state.cursors[number]);
      if (observer) observer(first_row + i, state.query);
      scorer.Score(state.query.inputs, state.query.candidate_count(), state.logits);
      step(i).Extend(number);
      if (state.finished) continue;
      going_on.Add(i);
      query(i).FetchBuckets();
    }
    return going_on;
  }

 private:
  RowStep<SoloTeam> step(int32_t i) {
    return {batch_, batch_.rows[i], batch_.outcomes[i], states_[i]};
  }
  SerialQuery query(int32_t i) { return {states_[i].query, step(i).NextQuery()}; }

  const BatchView& batch_;
  StepState states_[kInterleavedRows];
};

DRAFTD_SIMD_CLONES void StepRows(const BatchView& batch, const CpuScorer& scorer,
                                 const QueryObserver& observer, int32_t first_row) {
  Interleaving interleaving(batch);
  RowList rows = interleaving.Begin();
  for (int number = 0; rows.size > 0; ++number) {
    rows = interleaving.Round(rows, number, scorer, observer, first_row);
  }
}

}  // namespace

void StepOnCpu(const BatchView& batch, const CpuScorer& scorer, const QueryObserver& observer,
               int32_t first_row) {
  StepRows(batch, scorer, observer, first_row);
}

void FeedOnCpu(std::span<const Feed> feeds) {
  for (const Feed& feed : feeds) {
    for (uint32_t i = 0; i < kLineTokens && feed.tag != kContextTag; ++i) {
      FetchInsertion(feed.index, feed.tokens + kLongestOrder + i);
    }
    StoreLine<SingleLane>(feed);
    for (int job = 0; job < kInsertJobs; ++job) IndexLine<SingleLane>(feed, job);
  }
}

void BuildIndexOnCpu(const SourceView& source) {
  std::fill_n(source.index.words, source.index.word_count(), 0);
  // One table at a time, so that it has the cache to itself.
  for (int job = 0; job < kInsertJobs; ++job) {
    for (Position position = source.end; position > source.begin; --position) {
      RunInsertJob(source, job, position - 1);
    }
  }
}

}  // namespace draftd::blend
