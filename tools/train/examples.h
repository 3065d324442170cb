// Training examples, from the queries that the daemon's own code makes as it replays a trace.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/trace/token_files.h"
#include "kernels/blend/inputs.h"

namespace draftd::train {

struct Example {
  blend::Inputs inputs;
  int8_t candidates;
  int8_t right_option;  // The one that the recording went on with, or kNoneOfThem.
};

// Replays the trace in the ways that a daemon is used (one request at a time with a corpus, many at
// once, and with no corpus), and then a quoting form of it. Keeps a bounded random sample of the
// queries.
absl::StatusOr<std::vector<Example>> CollectExamples(std::span<const trace::Recording> trace,
                                                     uint64_t seed);

// The same with a corpus that already holds documents from the same kind of work: all of them, and
// then only a part.
absl::StatusOr<std::vector<Example>> CollectWithOwnCorpus(
    std::span<const trace::Recording> trace, std::span<const trace::Document> documents,
    uint64_t seed);

// A few, with documents from another kind of work. They teach the network to doubt a corpus.
absl::StatusOr<std::vector<Example>> CollectWithOtherCorpus(
    std::span<const trace::Recording> trace, std::span<const trace::Document> documents,
    uint64_t seed);

}  // namespace draftd::train
