// An engine whose host runs ahead of its GPU, with made-up costs and drafts. Its clock is its own.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "client/core/lengths.h"

namespace draftd::client::core {

class MadeUpEngine {
 public:
  static constexpr int32_t kWidth = 32;

  struct Load {
    int32_t requests = 1;
    int32_t places = kWidth;  // Of each.
    // Milliseconds, by the step's padded tokens and by its real ones.
    std::function<double(double, double)> gpu;
    double host = 2;
    double copying = 0.2;  // The share of steps in which a request's draft is very likely.
    double noise = 0.01;
    double held_up = 0;     // The share of steps that take 30 times as long.
    double head_pass = 0;   // Milliseconds.
    double head_right = 0;  // The probability of each token of the head's, after the one before.
  };
  struct Result {
    double tokens_a_second;
    double places;  // In an average step.
    double head_passes;
  };

  explicit MadeUpEngine(uint32_t seed, std::vector<int32_t> head_passes = {0})
      : random_(seed), lengths_({kWidth, Graphs(), {}, std::move(head_passes)}) {}

  static std::vector<int64_t> Graphs() {
    std::vector<int64_t> sizes = {1, 2, 4};
    for (int64_t size = 8; size <= 1024; size += std::bit_floor<uint64_t>(size) / 4) {
      sizes.push_back(size);
    }
    return sizes;
  }

  Lengths& lengths() { return lengths_; }

  // With `fixed`, every step has that many places, whatever the lengths choose.
  Result Run(const Load& load, int steps, std::optional<int64_t> fixed = {}) {
    const std::vector<int32_t> places(load.requests, load.places);
    const Lengths::Step step = {places, int64_t{load.requests} * (load.places + 1), 0, false,
                                false};
    const double start = end_;
    double tokens = 0;
    double all_places = 0;
    double all_passes = 0;
    for (int i = 0; i < steps; ++i) {
      const int64_t total = fixed ? *fixed : lengths_.ChooseTotal(step);
      const auto verified = std::span(ranked_).first(std::min<size_t>(total, ranked_.size()));
      tokens += std::accumulate(verified.begin(), verified.end(), 1.0 * load.requests);
      all_places += total;
      all_passes += lengths_.head_passes();
      Forward(load, total, verified.size());
      waits_ = fixed ? total > 0 : lengths_.wants_drafts();
      Draft(load, fixed ? 0 : lengths_.draft_cost().value_or(0));
    }
    return {1e3 * tokens / (end_ - start), all_places / steps, all_passes / steps};
  }

 private:
  static Clock::time_point At(double milliseconds) {
    return Clock::time_point(std::chrono::nanoseconds(static_cast<int64_t>(1e6 * milliseconds)));
  }

  bool Happens(double share) { return std::bernoulli_distribution(share)(random_); }
  double Jitter(double noise) { return std::lognormal_distribution(0.0, noise)(random_); }

  void Forward(const Load& load, int64_t places, size_t drafted) {
    constexpr double kWait = 0.2;
    const int64_t tokens = load.requests + places;
    const auto graph = std::ranges::lower_bound(graphs_, tokens);
    const double gpu = load.gpu(graph == graphs_.end() ? tokens : *graph, load.requests + drafted) +
                       load.head_pass * lengths_.head_passes();
    // The host makes a step once it has the result of the one before last.
    launch_ = std::max(launch_, earlier_end_) + load.host * Jitter(load.noise);
    lengths_.Launch(At(launch_));
    earlier_end_ = end_;
    end_ = std::max(launch_, end_ + (waits_ ? kWait : 0)) +
           gpu * Jitter(load.noise) * (Happens(load.held_up) ? 30 : 1);
    lengths_.End(lengths_.last_step(), At(end_));
  }

  void Draft(const Load& load, double cost) {
    constexpr double kSpeedUp = 1.3;
    std::vector<uint64_t> ids(load.requests);
    std::vector<float> chances(ids.size() * kWidth);
    ranked_.clear();
    for (size_t request = 0; request < ids.size(); ++request) {
      const bool copies = Happens(load.copying);
      const double first = copies ? 0.85 : 0.3 * std::uniform_real_distribution()(random_);
      std::vector<float> probabilities;
      for (int node = 0; node < load.places; ++node) {
        const double of_head =
            node < lengths_.head_passes() ? std::pow(load.head_right, node + 1) : 0;
        const double probability =
            std::max(copies ? first * std::pow(0.8, node) : first / (node + 1), of_head);
        if (probability > cost * kSpeedUp) probabilities.push_back(probability);
      }
      WriteChances(probabilities.size(), probabilities,
                   std::span(chances).subspan(request * kWidth, kWidth));
      ranked_.insert(ranked_.end(), probabilities.begin(), probabilities.end());
    }
    std::ranges::sort(ranked_, std::greater());
    lengths_.Note(ids, chances);
  }

  std::mt19937 random_;
  const std::vector<int64_t> graphs_ = Graphs();
  Lengths lengths_;
  std::vector<float> ranked_;  // The last drafts' probabilities.
  bool waits_ = false;
  double launch_ = 0;
  double end_ = 0;
  double earlier_end_ = 0;
};

}  // namespace draftd::client::core
