#include "server/request/request_forecasts.h"

#include <algorithm>
#include <array>
#include <utility>

namespace draftd {
namespace {

using blend::Forecast;

// What the forecast after a rejected token counts for.
constexpr uint32_t kAfterExpected = 14;
constexpr uint32_t kAfterUnexpected = 4;

// The forecast after the history's last token comes first. Only accepted ones get a whole weight.
void ReadPass(const ForwardPass& pass, const History& history, std::span<Forecast> forecasts) {
  const std::span<const Token> text = history.text();
  for (size_t node = 0; node < forecasts.size(); ++node) {
    Forecast& forecast = forecasts[node];
    SetFollowers(pass, node, forecast.followers);
    if (node == 0) {
      forecast.position = history.prompt_begin() + pass.length;
      forecast.weight = blend::kWholeForecast;
      for (int i = 0; i < blend::kForecastContext; ++i) {
        const int32_t place = forecast.position - blend::kForecastContext + i;
        forecast.context[i] = place < history.prompt_begin() ? kSeparator : text[place];
      }
      continue;
    }
    const Forecast& parent = forecasts[1 + pass.parents[node - 1]];
    const Token token = pass.tokens[node - 1];
    std::copy(parent.context + 1, std::end(parent.context), forecast.context);
    forecast.context[blend::kForecastContext - 1] = token;
    forecast.position = parent.position + 1;
    const bool accepted = parent.weight == blend::kWholeForecast &&
                          parent.position < std::ssize(text) && text[parent.position] == token;
    // After a token that the model did not expect, it is surprised rather than informative.
    const bool expected = ShareOf(parent.followers, token) != 0;
    forecast.weight = accepted   ? blend::kWholeForecast
                      : expected ? kAfterExpected
                                 : kAfterUnexpected;
  }
}

}  // namespace

absl::StatusOr<bool> RequestForecasts::Take(const ForwardPass& pass, const History& history) {
  std::array<Forecast, 1 + kMaxDraftTokens> all;
  const std::span<Forecast> forecasts = std::span(all).first(1 + pass.tokens.size());
  ReadPass(pass, history, forecasts);
  const auto is_accepted = [](const Forecast& one) { return one.weight == blend::kWholeForecast; };
  for (const Forecast& forecast : forecasts) {
    if (!is_accepted(forecast) || forecast.position >= history.text_length()) continue;
    agreement_.Add(forecast.followers, history.text()[forecast.position]);
  }
  if (!agreement_.is_trusted()) return false;
  if (table_.data() == nullptr) {
    // Advice evicts no text, and leaves live requests their room to grow.
    DRAFTD_RETURN_IF_ERROR(table_.heap()
                               .budget
                               ->TakeIfFree(blend::kForecastSets * sizeof(blend::ForecastSet),
                                            MemoryBudget::Purpose::kNewWork)
                               .status());
  }
  DRAFTD_RETURN_IF_ERROR(waiting_.ReserveExactly(RoundUp<size_t>(forecasts.size(), 32)));
  DRAFTD_RETURN_IF_ERROR(table_.ReserveExactly(blend::kForecastSets));
  // A mean remembers best what came last, and a draft's likeliest tokens come first.
  Forecast* const rest =
      std::remove_copy_if(forecasts.rbegin(), forecasts.rend(), waiting_.data(), is_accepted);
  std::ranges::copy_if(forecasts, rest, is_accepted);
  waiting_count_ = static_cast<int32_t>(forecasts.size());
  length_ = history.text_length();
  return true;
}

void RequestForecasts::FillRow(Row& row, std::vector<Token>& payload) {
  const int32_t count = std::exchange(waiting_count_, 0);
  if (table_.data() == nullptr || !agreement_.is_trusted()) return;
  row.blend.forecasts = {.sets = table_.data(),
                         .begin = static_cast<int32_t>(payload.size()) - row.payload_begin,
                         .count = static_cast<int16_t>(count),
                         .clear = !std::exchange(was_cleared_, true),
                         .length = length_,
                         .agreement = agreement_.InBytes()};
  payload.insert(payload.end(), reinterpret_cast<const Token*>(waiting_.data()),
                 reinterpret_cast<const Token*>(waiting_.data() + count));
}

}  // namespace draftd
