// What a draft token costs an engine, and so how many are worth verifying.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace draftd::client::core {

// The time that a batching engine's step takes, by the tokens in it.
class StepCosts {
 public:
  // A step, without its drafts.
  struct Load {
    int64_t requests;  // That have drafts.
    int64_t other_tokens;
    int64_t context;  // Tokens in the requests' histories.
  };
  struct Choice {
    size_t index;
    double least_probability;  // Below this no token is worth drafting.
  };

  // `timings` has seconds by tokens, and must not be empty. An engine pads a step to the next of
  // its `graph_sizes`, which ascend. A larger step has no CUDA graph, which is a leap in cost.
  StepCosts(const std::map<int64_t, double>& timings, int64_t most_tokens,
            double seconds_per_context_token, std::vector<int64_t> graph_sizes);

  // `sizes` are numbers of draft tokens for the step, in ascending order, and `gains` the tokens
  // that each is expected to gain. There must be at least one.
  Choice Choose(std::span<const int64_t> sizes, std::span<const double> gains, Load load) const;

 private:
  double Seconds(int64_t tokens) const;

  std::vector<double> seconds_;
  double seconds_per_context_token_;
};

// What one more draft token costs, as a fraction of a step, from the engine's own steps. It is for
// an engine that generates one sequence at a time, and takes a draft of any length.
class LearnedCost {
 public:
  void Add(int32_t draft_tokens, double seconds);
  // Nothing until enough steps have been timed.
  std::optional<double> value() const { return value_; }

 private:
  void Fit();

  std::deque<std::pair<int32_t, double>> steps_;
  int64_t count_ = 0;
  std::optional<double> value_;
};

}  // namespace draftd::client::core
