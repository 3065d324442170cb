#include "server/request/head_forecasts.h"

#include <algorithm>

namespace draftd {

absl::StatusOr<int32_t> HeadForecasts::Take(const ForwardPass& pass, const History& history) {
  const int32_t count = std::min<int32_t>(1 + std::ssize(pass.tokens), blend::kMostHeadForecasts);
  // A step that is sent again must not be judged by its own tokens.
  const int32_t position = history.prompt_begin() + pass.length;
  if (position != position_) Judge(history.text());
  count_ = 0;
  DRAFTD_RETURN_IF_ERROR(chain_.ReserveExactly(RoundUp(count, 8)));
  for (int32_t i = 0; i < count; ++i) {
    blend::HeadForecast& forecast = chain_.data()[i];
    forecast.after = i == 0 ? kSeparator : pass.tokens[i - 1];
    SetFollowers(pass, i, forecast.followers);
  }
  count_ = count;
  position_ = position;
  return is_trusted() ? count : 0;
}

void HeadForecasts::FillRow(Row& row, std::vector<Token>& payload) const {
  if (!is_trusted() || row.length < position_ || row.length >= position_ + count_) return;
  row.blend.head = {.begin = static_cast<int32_t>(payload.size()) - row.payload_begin,
                    .count = count_,
                    .position = position_};
  std::ranges::transform(agreements_, row.blend.head.agreements, &Agreement::InBytes);
  payload.insert(payload.end(), reinterpret_cast<const Token*>(chain_.data()),
                 reinterpret_cast<const Token*>(chain_.data() + count_));
}

void HeadForecasts::Judge(std::span<const Token> text) {
  blend::HeadFooting footing = blend::kChainStart;
  for (int32_t i = 0; i < count_ && position_ + i < std::ssize(text); ++i) {
    const blend::HeadForecast& forecast = chain_.data()[i];
    if (i > 0 && footing != blend::kOffChain) {
      footing = forecast.after == text[position_ + i - 1] ? blend::kOnChain : blend::kOffChain;
    }
    agreements_[footing].Add(forecast.followers, text[position_ + i]);
  }
}

// Even a good head can miss a request's first tokens.
bool HeadForecasts::is_trusted() const {
  return agreements_[blend::kChainStart].is_trusted(/*credit=*/1);
}

}  // namespace draftd
