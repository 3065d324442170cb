// Makes work that quotes its prompt, as rewrites and answers from passages do, out of any
// recordings.
//
// Without it, the network learns from the kind of text how far to trust a prompt, and drafts badly
// on prose that quotes unless it has been trained on some.
#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "client/trace/token_files.h"

namespace draftd::train {

// Recordings with about `tokens` tokens of response in all, or as many as the trace has. Most of
// each response stands in its prompt or in the response before, edited and mixed with other text.
std::vector<trace::Recording> MakeQuotingTrace(std::span<const trace::Recording> trace,
                                               size_t tokens, std::mt19937_64& random);

}  // namespace draftd::train
