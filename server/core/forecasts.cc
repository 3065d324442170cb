#include "server/core/forecasts.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "kernels/batch/forecast_layout.h"
#include "server/core/checks.h"

namespace draftd {

ForwardPass ForecastColumns::TakeFront() {
  const auto take = [](auto& column, size_t count) {
    return std::exchange(column, column.subspan(count)).first(count);
  };
  take(ids, 1);
  const size_t count = take(counts, 1).front();
  const int32_t width = take(widths, 1).front();
  return {.length = take(lengths, 1).front(),
          .tokens = take(tokens, count),
          .parents = take(parents, count),
          .width = width,
          .top_tokens = take(top_tokens, (1 + count) * width),
          .top_logits = take(top_logits, (1 + count) * width)};
}

absl::Status CheckForecastColumns(const ForecastColumns& columns, const Limits& limits) {
  const size_t rows = columns.ids.size();
  DRAFTD_RETURN_IF_ERROR(CheckSize("forecasts", rows, "rows", limits.step_rows));
  bool fit = columns.lengths.size() == rows && columns.counts.size() == rows &&
             columns.widths.size() == rows;
  size_t tokens = 0;
  size_t top_tokens = 0;
  for (size_t row = 0; fit && row < rows; ++row) {
    const auto count = static_cast<size_t>(columns.counts[row]);
    tokens += count;
    top_tokens += (1 + count) * columns.widths[row];
    fit = columns.counts[row] >= 0 && columns.widths[row] >= 0 &&
          top_tokens <= columns.top_tokens.size();
  }
  if (fit && tokens == columns.tokens.size() && tokens == columns.parents.size() &&
      top_tokens == columns.top_tokens.size() && top_tokens == columns.top_logits.size()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("the columns of forecasts do not fit each other");
}

absl::Status CheckPass(const ForwardPass& pass, int32_t length, int64_t vocab_size) {
  DRAFTD_RETURN_IF_ERROR(CheckRange("forecasts.lengths", pass.length, 1, length));
  DRAFTD_RETURN_IF_ERROR(CheckRange("forecasts.widths", pass.width, 1, blend::kForecastTokens));
  DRAFTD_RETURN_IF_ERROR(
      CheckLength("the draft of forecasts", pass.tokens.size(), kMaxDraftTokens));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(pass.tokens, vocab_size, "forecasts.tokens"));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(pass.top_tokens, vocab_size, "forecasts.top_tokens"));
  for (int32_t i = 0; i < std::ssize(pass.parents); ++i) {
    if (pass.parents[i] >= -1 && pass.parents[i] < i) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("forecasts.parents: token ", i, " does not come after its parent"));
  }
  if (std::ranges::all_of(pass.top_logits, [](float logit) { return logit < INFINITY; })) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("forecasts.top_logits holds NaN or +inf");
}

absl::Status CheckIsChain(const ForwardPass& pass) {
  for (int32_t i = 0; i < std::ssize(pass.parents); ++i) {
    if (pass.parents[i] == i - 1) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("head_forecasts.parents: token ", i, " does not follow the one before it"));
  }
  return absl::OkStatus();
}

}  // namespace draftd
