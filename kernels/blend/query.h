// One query: from a context to the tokens that may follow it, and the scorer's inputs for them.
// This is its data. query_team.h makes queries on the GPU, and query_cpu.h on one core.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/ballots.h"
#include "kernels/blend/input_writer.h"
#include "kernels/blend/scorer.h"
#include "kernels/blend/vote_table.h"

namespace draftd::blend {

// What all of a row's queries look in.
struct alignas(16) Sources {
  DRAFTD_HD bool has_forecasts() const { return forecasts.sets != nullptr; }

  SourceView texts[kSources];
  CountsView counts;
  ForecastsView forecasts;
  HeadView head;
  const HeadForecast* head_chain;
  Tag own_tag;
  int32_t output_begin;
  bool wide;  // Whether the common tokens vote.
  CommonToken common[kCommonTokens];
};

struct alignas(16) Question {
  Context context;
  Cursor cursor;
  int32_t context_length;
  DraftMask mask;
};

struct Query : Question {
  DRAFTD_HD int candidate_count() const { return Min(static_cast<int>(token_count), kCandidates); }

  Occurrence occurrences[kProbes];  // In no fixed order. One at position 0 is none.
  uint32_t occurrence_count;
  uint32_t token_count;  // Of distinct tokens that got a vote.
  CountRecord records[kCountOrders];
  ForecastMean means[kForecastKeys];  // Only if the request has forecasts.
  HeadOpinion opinion;
  alignas(16) Ballot ranked[kRanked];  // The candidates, and then the runners-up.
  uint32_t probe_origins[kProbes];     // As in Node, for each probe that has voted.

  // A block's shared memory is scarce, and the votes are done with once the tokens are ranked.
  union {
    VoteTable votes;
    struct {
      Tally tallies[kOptions];                   // The last is of all occurrences.
      uint32_t frequencies[kOptions][kSources];  // The last is of the context's last token.
      uint32_t last_seen[kOptions];
      uint32_t shares[kOptions][kCountOrders];
      uint32_t standings[kOptions][kForecastKeys];
      Inputs inputs;
      HeadInputs head_inputs;  // The scorer writes these, if there is an opinion.
      int32_t logits[kOptions];
      alignas(16) uint8_t activations[kOptions][kFirstUnits + 16];  // Rows start in unlike banks.
    };
  };
};

// Where the token of that rank was found, as in Node.
DRAFTD_HD uint32_t OriginOf(const Sources& sources, const Query& query, int rank) {
  if (rank < kCandidates && query.tallies[rank].vote() > 0) {
    const Tally& tally = query.tallies[rank];
    const SourceTally& own = tally.sources[kOwn];
    return own.best != 0 && own.longest() == tally.longest()
               ? sources.texts[kOwn].end - own.best_age()
               : (sources.texts[kCorpus].end - tally.sources[kCorpus].best_age()) | kInCorpus;
  }
  const int voter = query.ranked[rank].voter();
  if (voter < kFirstForecast) return query.probe_origins[voter];
  if (voter < kFirstFollower) return kFromForecast;
  if (voter < kFirstCommonToken) return sources.texts[kCorpus].begin | kInCorpus;
  return sources.common[voter - kFirstCommonToken].position;
}

// The inputs that all of a query's options share come in parts, which need not wait for each other.
enum QueryInputPart { kAboutOwnText, kAboutCorpus, kAboutCursor, kAboutCounts, kAboutForecasts };
inline constexpr int kQueryInputParts = kAboutForecasts + 1;

DRAFTD_HD void WriteQueryInputs(const Sources& sources, Query& query, int part) {
  uint8_t* const inputs = query.inputs.query;
  if (part < kSources) {
    WriteTogether<kQuerySourceInputs>(inputs + part * kQuerySourceInputs, [&](ByteWriter& out) {
      WriteQuerySourceInputs(out, query.tallies[kNoneOfThem].sources[part],
                             query.frequencies[kNoneOfThem][part], sources.texts[part].size());
    });
  } else if (part == kAboutCursor) {
    WriteTogether<kQueryOwnInputs>(inputs + kSources * kQuerySourceInputs, [&](ByteWriter& out) {
      WriteQueryOwnInputs(out, query.cursor, query.token_count, query.context_length,
                          query.context_length - sources.output_begin);
    });
  } else if (part == kAboutCounts) {
    WriteTogether<kQueryCountInputs>(inputs + kQueryMatchInputs, [&](ByteWriter& out) {
      WriteQueryCountInputs(out, sources.counts, query.records, sources.wide);
    });
  } else if (sources.has_forecasts()) {
    WriteTogether<kQueryForecastInputs>(inputs + kQueryTextInputs, [&](ByteWriter& out) {
      WriteQueryForecastInputs(out, sources.forecasts, query.means, query.context_length);
    });
  } else {
    ByteWriter(inputs + kQueryTextInputs).Zeros<kQueryForecastInputs>();
  }
}

}  // namespace draftd::blend
