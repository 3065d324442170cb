#include "server/request/forecast_agreement.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace draftd {
namespace {

using blend::Follower;

constexpr uint32_t kWholeShare = (1U << Follower::kShareBits) - 1;

}  // namespace

void SetFollowers(const ForwardPass& pass, size_t number, Followers& followers) {
  const std::span<const Token> tokens = pass.top_tokens.subspan(number * pass.width, pass.width);
  const std::span<const float> logits = pass.top_logits.subspan(number * pass.width, pass.width);
  const size_t likeliest = std::ranges::max_element(logits) - logits.begin();
  std::ranges::fill(followers, Follower{});
  if (std::isinf(logits[likeliest])) return;
  std::array<float, blend::kForecastTokens> odds = {};
  float total = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    total += odds[i] = std::exp(logits[i] - logits[likeliest]);
  }
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= Follower::kTokenLimit || std::isinf(logits[i])) continue;
    if (ShareOf(followers, tokens[i]) != 0) continue;
    const auto share = static_cast<uint32_t>(std::max(kWholeShare * (odds[i] / total), 1.0F));
    followers[i] = {static_cast<uint32_t>(tokens[i]) << Follower::kShareBits | share};
  }
  std::swap(followers[0], followers[likeliest]);
}

void Agreement::Add(const Followers& followers, Token real) {
  const uint32_t real_share = ShareOf(followers, real);
  forecasts_ = kept_ * forecasts_ + 1;
  likeliest_ = kept_ * likeliest_ + (followers[0].token() == real ? 1.0F : 0.0F);
  named_ = kept_ * named_ + (real_share != 0 ? 1.0F : 0.0F);
  share_ = kept_ * share_ + static_cast<float>(real_share) / kWholeShare;
  certainty_ = kept_ * certainty_ + static_cast<float>(followers[0].share()) / kWholeShare;
}

blend::ForecastAgreement Agreement::InBytes() const {
  // As if a few more had agreed by half, so that the first ones do not say too much.
  const auto mean = [&](float sum) {
    return static_cast<uint8_t>(255 * (sum + 1) / (forecasts_ + 2));
  };
  return {mean(likeliest_), mean(named_), mean(share_), mean(certainty_),
          static_cast<uint8_t>(forecasts_)};
}

}  // namespace draftd
