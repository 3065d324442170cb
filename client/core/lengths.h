// How many draft tokens each step of an engine verifies. It is for any engine that can vary that.
#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "client/core/head_passes.h"
#include "client/core/prices.h"
#include "client/core/recent_drafts.h"
#include "client/core/step_clock.h"
#include "client/core/step_costs.h"

namespace draftd::client::core {

// It is told each step's drafts and time, and cuts the next step to what pays. It prefers a size
// whose cost is in doubt, and spends a little time on trying no drafts, or some, so that its choice
// cannot stick. Thread-safe.
class Lengths {
 public:
  struct Engine {
    int32_t width;
    // The tokens of its CUDA graphs, in ascending order.
    std::vector<int64_t> decode_graphs;
    std::vector<int64_t> prefill_graphs;
    // The numbers of tokens that its head can be asked for, in ascending order.
    std::vector<int32_t> head_passes = {0};
  };

  // As the engine's scheduler has made it, with some *places* for draft tokens.
  struct Step {
    std::span<const int32_t> places;  // Of each request that has any.
    int64_t tokens;                   // All of the step's, with every place filled.
    int64_t context;                  // Tokens in the requests' histories.
    bool has_prefill;
    bool has_grammar;
  };

  explicit Lengths(const Engine& engine);

  // As RecentDrafts::Note, for the requests that are past their prefill.
  void Note(std::span<const uint64_t> ids, std::span<const float> chances);

  // Call one of these for every step. How finely an engine can cut depends on when its host learns
  // of the drafts. The first gives each request a length, from its draft in the last Note. `ids`
  // go with the step's places.
  std::vector<int32_t> ChooseEach(Step step, std::span<const uint64_t> ids);
  // The other two size a step before its drafts exist. The first gives a total, for an engine that
  // then shares it among the likeliest tokens. The second gives one of the ascending `lengths`.
  int64_t ChooseTotal(Step step);
  int32_t ChooseEven(Step step, std::span<const int32_t> lengths);

  // The lengths that the drafts in the last Note have, once only `total` tokens are left of them.
  std::vector<int32_t> Share(std::span<const uint64_t> ids, std::span<const int32_t> places,
                             int64_t total) const;

  // For an engine that runs one step at a time. The step's places were all verified.
  void Learn(Step step, double seconds);
  // For one that runs ahead, as in StepClock. A step must end before its successor's drafts are
  // noted.
  void Launch(Clock::time_point now);
  void Pause();
  uint64_t last_step() const;
  void End(uint64_t step, Clock::time_point now);

  int32_t width() const { return width_; }
  // If not, the step after the last one chosen will verify none, and need not wait for them.
  bool wants_drafts() const;
  // What the head is to draft at the end of the last step chosen: the most, if that has no places.
  int32_t head_passes() const;
  // For the daemon, to spare it tokens that would not pay. Nothing before the first choice.
  std::optional<float> draft_cost() const;
  // Those in which some draft was expected to gain, and none by enough.
  int64_t unprofitable_steps() const;

 private:
  enum class Plan : uint8_t { kFree, kNoDrafts, kDrafts };
  struct InFlight {
    size_t kind;
    StepShape shape;
    int32_t longest;  // Of its drafts.
    size_t head_choice;
  };

  // The sizes worth trying for a step, from none to `most`.
  std::vector<int64_t> Totals(Step step, int64_t most) const;
  // The tokens a second from drafts like those in the last Note, at their best size.
  double SpeedOfDrafts(StepShape shape) const;
  // Returns an index of the offers. `usual` is what drafts give on average, and `known` what this
  // step's own do, if they exist yet.
  size_t Choose(Step step, std::span<const Offer> usual, std::span<const Offer> known);
  Plan NextPlan(const Prices& prices);
  void AddInFlight(Step step, int64_t places, int32_t longest);

  const int32_t width_;

  mutable std::mutex mutex_;
  RecentDrafts drafts_;
  // A prefill or a grammar gives the host so much more to do that such steps share nothing.
  std::array<StepCosts, 4> costs_;
  StepClock<InFlight> clock_;
  std::optional<InFlight> ended_;  // Until its drafts are noted.
  HeadPasses head_;
  size_t head_choice_;
  Plan plan_ = Plan::kFree;
  double saved_for_trial_;  // In steps.
  std::optional<float> draft_cost_;
  int64_t unprofitable_steps_ = 0;
};

}  // namespace draftd::client::core
