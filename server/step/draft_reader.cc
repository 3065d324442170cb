#include "server/step/draft_reader.h"

#include <algorithm>
#include <numeric>

#include "server/request/origins.h"

namespace draftd {
namespace {

// Drafts that lie end to end in the batch, as full ones do, so that one loop can copy them all.
struct Stretch {
  void CopyTo(const Work& work, StepOutput& output) const {
    std::copy_n(work.drafts.data() + from, length, output.tokens.data() + to);
    if (work.nodes.empty()) return;
    const blend::Node* const nodes = work.nodes.data() + from;
    int32_t* const parents = output.parents.data() + to;
    float* const probabilities = output.probabilities.data() + to;
    for (size_t i = 0; i < length; ++i) {
      parents[i] = nodes[i].parent;
      probabilities[i] = static_cast<float>(nodes[i].probability) / blend::kCertain;
    }
  }

  size_t from = 0;
  size_t to = 0;
  size_t length = 0;
};

// A draft with no nodes is a chain, with no probabilities.
void FillPlainChains(const Work& work, StepOutput& output) {
  for (size_t i = 0, at = 0; i < output.counts.size(); at += output.counts[i++]) {
    if (work.rows[i].has_nodes()) continue;
    std::iota(output.parents.data() + at, output.parents.data() + at + output.counts[i], -1);
    std::fill_n(output.probabilities.data() + at, output.counts[i], 0);
  }
}

void Explain(const Work& work, const Row& row, const Outcome& outcome, StepOutput& output) {
  const TextStarts starts(row);
  for (int32_t i = 0; i < outcome.draft_length; ++i) {
    const Place place = starts.PlaceOf(row.has_nodes() ? work.nodes[row.draft_begin + i].origin
                                                       : outcome.copied_from + i);
    output.origin_sources.push_back(place.source);
    output.origin_positions.push_back(place.position);
  }
}

}  // namespace

void ReadDrafts(const Work& work, size_t rows, bool explain, StepOutput& output) {
  size_t tokens = 0;
  for (size_t i = 0; i < rows; ++i) tokens += work.outcomes[i].draft_length;
  output.counts.resize(rows);
  output.match_lengths.resize(rows);
  output.sources.resize(rows);
  output.tokens.resize(tokens);
  output.parents.resize(work.nodes.empty() ? 0 : tokens);
  output.probabilities.resize(output.parents.size());
  Stretch stretch;
  for (size_t i = 0; i < rows; ++i) {
    const Outcome& outcome = work.outcomes[i];
    output.counts[i] = outcome.draft_length;
    output.match_lengths[i] = outcome.match_length;
    output.sources[i] = outcome.source;
    if (const size_t from = work.rows[i].draft_begin; from != stretch.from + stretch.length) {
      stretch.CopyTo(work, output);
      stretch = {from, stretch.to + stretch.length};
    }
    stretch.length += outcome.draft_length;
    if (explain) Explain(work, work.rows[i], outcome, output);
  }
  stretch.CopyTo(work, output);
  if (!work.nodes.empty()) FillPlainChains(work, output);
}

int32_t CountDraft(const Work& work, size_t row, PolicyId policy, StepOutput& output) {
  const int32_t length = work.outcomes[row].draft_length;
  if (length > 0 && work.rows[row].blend.has_forecasts()) {
    output.forecasts.drafted_tokens +=
        std::ranges::count(std::span(work.nodes).subspan(work.rows[row].draft_begin, length),
                           blend::kFromForecast, &blend::Node::origin);
  }
  TokenCounts& counts = output.drafted;
  if (!work.rows[row].blend.tree) {
    counts.AddChain(policy, length);
    return length;
  }
  int32_t depths[1 + kMaxDraftTokens];  // Of each node's children, the context's first.
  depths[0] = 0;
  for (int32_t i = 0; i < length; ++i) {
    const int32_t depth = depths[1 + work.nodes[work.rows[row].draft_begin + i].parent];
    counts.Add(policy, depth);
    depths[1 + i] = depth + 1;
  }
  return *std::max_element(depths, depths + 1 + length);
}

}  // namespace draftd
