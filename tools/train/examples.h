// Training examples, from the queries that the daemon's own code makes as it replays a trace.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "client/trace/token_files.h"
#include "kernels/blend/scorer.h"
#include "server/core/forecasts.h"

namespace draftd::train {

template <typename Inputs>
struct ExampleOf {
  Inputs inputs;
  int8_t candidates;
  int8_t right_option;  // The one that the recording went on with, or kNoneOfThem.
};

// One way of replaying a trace.
struct Pass {
  int concurrency;
  const char* corpus;
  size_t examples;                           // The most that it gives.
  std::span<const trace::Tokens> documents;  // That the corpus starts with.
  bool quoting = false;  // Whether it replays the trace with quotes planted in it.
  // Of each request of a live recording. They are sent as the engine sent them.
  std::span<const std::vector<ForwardPass>> forward_passes;
  bool pausing = false;  // Whether some are left out, as when a large batch comes and goes.
  std::span<const std::vector<ForwardPass>> head_passes;  // The same, of a head.
};

// Replays the trace once for each pass, and keeps a bounded random sample of the queries.
// Examples for the heads' network depend on the `main` one.
template <typename Inputs>
absl::StatusOr<std::vector<ExampleOf<Inputs>>> RunPasses(
    std::span<const trace::Recording> trace, std::initializer_list<Pass> passes, uint64_t seed,
    const blend::NetworkOf<blend::Inputs>& main = {});

}  // namespace draftd::train
