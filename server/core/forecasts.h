// The forecasts in a step, as Forecasts in draftd.proto gives them. Borrows everything.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/batch/token.h"
#include "server/core/limits.h"

namespace draftd {

// One request's part in a forward pass. It has a forecast for the history's last token, and then
// for each token of the draft.
struct ForwardPass {
  int32_t length;  // Of the history before it.
  std::span<const Token> tokens;
  std::span<const int32_t> parents;
  int32_t width;  // The tokens in each forecast.
  std::span<const Token> top_tokens;
  std::span<const float> top_logits;
};

struct ForecastColumns {
  // Takes the first row off the columns, which must fit each other.
  ForwardPass TakeFront();

  std::span<const uint64_t> ids;
  std::span<const int32_t> lengths;
  std::span<const int32_t> counts;
  std::span<const int32_t> widths;
  std::span<const Token> tokens;
  std::span<const int32_t> parents;
  std::span<const Token> top_tokens;
  std::span<const float> top_logits;
};

// Checks that the columns fit each other, and the limit on rows.
absl::Status CheckForecastColumns(const ForecastColumns& columns, const Limits& limits);
// Checks a row's values, for a history that now has `length` tokens.
absl::Status CheckPass(const ForwardPass& pass, int32_t length, int64_t vocab_size);
// A head's must be one.
absl::Status CheckIsChain(const ForwardPass& pass);

// For the metrics.
struct ForecastCounts {
  int64_t kept = 0;
  int64_t ignored = 0;
  int64_t kept_of_heads = 0;
  int64_t ignored_of_heads = 0;
  // Draft tokens that no text proposed.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

}  // namespace draftd
