#include "tools/train/made_up_heads.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace draftd::train {
namespace {

// Logits with their tokens, the likeliest first.
using Forecast = std::vector<std::pair<float, Token>>;

// Never 0 or 1, so that Gumbel is finite. The library's distributions differ from one compiler to
// another.
float Uniform(std::mt19937_64& random) {
  return (static_cast<float>(random() >> 40) + 1) / 0x1p24F / 1.0001F;
}
float Gumbel(std::mt19937_64& random) { return -std::log(-std::log(Uniform(random))); }

// The model's forecast for each token of the response.
std::vector<Forecast> OnAcceptedPath(const trace::Recording& request,
                                     std::span<const ForwardPass> passes) {
  std::vector<Forecast> forecasts;
  for (const ForwardPass& pass : passes) {
    for (int32_t node = -1;
         node < std::ssize(pass.tokens) && forecasts.size() < request.response.size();) {
      const Token real = request.response[forecasts.size()];
      Forecast& forecast = forecasts.emplace_back();
      for (int32_t i = (node + 1) * pass.width; i < (node + 2) * pass.width; ++i) {
        forecast.emplace_back(pass.top_logits[i], pass.top_tokens[i]);
      }
      std::ranges::sort(forecast, std::greater());
      const int32_t parent = node++;
      while (node < std::ssize(pass.tokens) &&
             (pass.parents[node] != parent || pass.tokens[node] != real)) {
        ++node;
      }
    }
  }
  return forecasts;
}

class Head {
 public:
  Head(const trace::Recording& request, std::vector<Forecast> truth, std::mt19937_64& random)
      : request_(request), truth_(std::move(truth)), random_(random) {}

  // Those of its chain after that many tokens of the response.
  std::vector<Forecast> Draft(size_t done) {
    std::vector<Forecast> chain;
    bool is_lost = false;
    for (size_t at = done; at < std::min(done + length_, truth_.size()); ++at) {
      const bool is_wild = Uniform(random_) < (is_lost ? std::max(wild_, wild_if_lost_) : wild_);
      const size_t from = is_wild ? random_() % truth_.size() : at;
      Forecast& forecast =
          chain.emplace_back(Blurred(from, 1 + decay_ * static_cast<float>(at - done)));
      is_lost |= forecast.front().second != request_.response[at];
    }
    return chain;
  }

 private:
  Forecast Blurred(size_t at, float factor) {
    Forecast forecast = truth_[at];
    for (auto& [logit, token] : forecast) {
      logit = logit * sharpness_ + noise_ * factor * Gumbel(random_);
    }
    std::ranges::sort(forecast, std::greater());
    // Some heads give no logits, or such as say nothing of their chances.
    for (size_t i = 0; has_fixed_logits_ && i < forecast.size(); ++i) {
      forecast[i].first = -sharpness_ * sharpness_ * 2 * std::sqrt(static_cast<float>(i));
    }
    if (is_narrow_) forecast.resize(1);
    return forecast;
  }

  const trace::Recording& request_;
  const std::vector<Forecast> truth_;
  std::mt19937_64& random_;
  const size_t length_ = 1 + random_() % (random_() % 4 == 0 ? 16 : 6);
  const float noise_ = 2 * std::pow(Uniform(random_), 2.0F);
  const float decay_ = 0.3F * Uniform(random_);
  const float sharpness_ = 0.4F + 1.2F * Uniform(random_);
  // How often it forecasts some other place of the text, and how often once its chain is wrong.
  const float wild_ = std::pow(Uniform(random_), 4.0F);
  const float wild_if_lost_ = std::min(1.3F * Uniform(random_), 1.0F);
  const bool has_fixed_logits_ = random_() % 6 == 0;
  const bool is_narrow_ = random_() % 6 == 0;
};

}  // namespace

MadeUpHeads::MadeUpHeads(const LiveRecording& recording, std::mt19937_64& random) {
  for (size_t id = 0; id < recording.trace.size(); ++id) {
    const trace::Recording& request = recording.trace[id];
    Head head(request, OnAcceptedPath(request, recording.passes[id]), random);
    std::vector<ForwardPass>& own = passes_.emplace_back();
    for (const ForwardPass& pass : recording.passes[id]) {
      const std::vector<Forecast> forecasts = head.Draft(pass.length - request.prompt.size());
      if (forecasts.empty()) continue;
      Chain& chain = chains_.emplace_back();
      for (const Forecast& forecast : forecasts) {
        if (&forecast != &forecasts.back()) chain.tokens.push_back(forecast.front().second);
        for (const auto& [logit, token] : forecast) {
          chain.top_tokens.push_back(token);
          chain.top_logits.push_back(logit);
        }
      }
      chain.parents.resize(chain.tokens.size());
      std::iota(chain.parents.begin(), chain.parents.end(), -1);
      own.push_back({pass.length, chain.tokens, chain.parents,
                     static_cast<int32_t>(forecasts.front().size()), chain.top_tokens,
                     chain.top_logits});
    }
  }
}

}  // namespace draftd::train
