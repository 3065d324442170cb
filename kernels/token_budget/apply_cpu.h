// Applies a step's token budget and batch threshold on the CPU.
#pragma once

#include <optional>

#include "kernels/batch/row.h"

namespace draftd::token_budget {

// Shortens one step's blend drafts to fit `likeliest_tokens`, and then all its drafts to fit
// `threshold_tokens`.
void ApplyOnCpu(const BatchView& step, std::optional<int32_t> likeliest_tokens,
                std::optional<int32_t> threshold_tokens);

}  // namespace draftd::token_budget
