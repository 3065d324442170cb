// How many draft tokens each step of a batching engine verifies.
//
// The engine's scheduler gives each request some *places* for draft tokens. A draft's *chances* are
// a value for each token: the probability that it is accepted if those before it are. Their running
// products are its *probabilities*, which add up to the tokens that it is expected to gain.
#pragma once

#include <mutex>

#include "client/core/step_costs.h"

namespace draftd::client::core {

// Is told each step's drafts, and cuts the next step to what pays. There are three ways, since how
// finely an engine can cut depends on when its host learns of the drafts. Thread-safe.
class Lengths {
 public:
  struct Step {
    std::span<const int32_t> places;  // Of each request that has any.
    int64_t tokens;                   // All of the step's, with every place filled.
    int64_t context;                  // Tokens in the requests' histories.
  };

  // The first `head_tokens` places of each request are a draft head's, and are always verified.
  Lengths(int32_t width, int32_t head_tokens) : width_(width), head_tokens_(head_tokens) {}

  // `chances` has `width` for each of the requests, which are those that are past their prefill.
  void Note(std::span<const uint64_t> ids, std::span<const float> chances);

  // A length for each request, from its draft in the last Note. `ids` go with the step's places.
  std::vector<int32_t> ChooseEach(const StepCosts& costs, Step step, std::span<const uint64_t> ids);
  // The other two size a step before its drafts exist, so they go by those of recent steps. The
  // first gives a total, for an engine that then shares it among the likeliest tokens. The second
  // gives one of the ascending `lengths`, for all requests.
  int64_t ChooseTotal(const StepCosts& costs, Step step);
  int32_t ChooseEven(const StepCosts& costs, Step step, std::span<const int32_t> lengths);

  int32_t width() const { return width_; }
  // For the daemon, to spare it tokens that would only be cut. Nothing before the first choice.
  std::optional<float> draft_cost() const;
  // Those in which some draft was expected to gain, and none by enough.
  int64_t unprofitable_steps() const;

 private:
  // What an average request is expected to gain, at evenly spaced lengths from 0 to the width. It
  // thus holds as the batch grows and shrinks.
  using Curve = std::vector<double>;

  std::vector<int64_t> Totals(Step step) const;
  std::vector<double> Expected(const Curve& curve, std::span<const int64_t> sizes, Step step) const;
  size_t Choose(const StepCosts& costs, Step step, std::span<const int64_t> sizes,
                std::span<const double> gains);

  const int32_t width_;
  const int32_t head_tokens_;

  mutable std::mutex mutex_;
  std::vector<uint64_t> last_ids_;
  std::vector<float> last_probabilities_;
  Curve if_shared_;
  Curve if_even_;
  std::optional<float> draft_cost_;
  int64_t unprofitable_steps_ = 0;
};

}  // namespace draftd::client::core
