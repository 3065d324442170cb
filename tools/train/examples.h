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

}  // namespace draftd::train
