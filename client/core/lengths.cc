#include "client/core/lengths.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace draftd::client::core {
namespace {

using Split = RecentDrafts::Split;

// The share of the engine's speed that goes on trying no drafts, or some, against its judgement.
constexpr double kShareForTrials = 0.002;
constexpr double kLeastLossOfATrial = 0.03;
constexpr double kSavedAtFirst = 0.25;
// Sizes that differ by less are not told apart.
constexpr double kLeastGrowth = 1.12;

// The draft tokens in a step, if none of its drafts is over `length`.
int64_t SizeAt(Lengths::Step step, int32_t length) {
  int64_t size = 0;
  for (const int32_t places : step.places) size += std::min(places, length);
  return size;
}

size_t KindOf(bool has_prefill, bool has_grammar) {
  return (has_prefill ? 1 : 0) + (has_grammar ? 2 : 0);
}

size_t KindOf(Lengths::Step step) { return KindOf(step.has_prefill, step.has_grammar); }

StepShape ShapeOf(Lengths::Step step, int64_t places) {
  return {.requests = std::ssize(step.places),
          .other_tokens = step.tokens - SizeAt(step, INT32_MAX),
          .context = step.context,
          .places = places,
          .drafted = static_cast<double>(places)};
}

std::vector<Offer> Expected(const RecentDrafts& drafts, Split split, Lengths::Step step,
                            std::span<const int64_t> sizes) {
  std::vector<Offer> offers;
  for (const int64_t size : sizes) {
    offers.push_back(drafts.Expected(split, std::ssize(step.places), size));
  }
  return offers;
}

std::vector<int32_t> CountByRequest(std::span<const RecentDrafts::Token> ranked, int64_t total,
                                    size_t requests) {
  std::vector<int32_t> lengths(requests);
  for (const auto& token : ranked.first(std::clamp<int64_t>(total, 0, std::ssize(ranked)))) {
    ++lengths[token.request];
  }
  return lengths;
}

}  // namespace

Lengths::Lengths(const Engine& engine)
    : width_(engine.width),
      drafts_(engine.width),
      costs_{StepCosts(engine.decode_graphs), StepCosts(engine.prefill_graphs),
             StepCosts(engine.decode_graphs), StepCosts(engine.prefill_graphs)},
      head_(engine.head_passes),
      head_choice_(engine.head_passes.size() - 1),
      saved_for_trial_(kSavedAtFirst) {}

void Lengths::Note(std::span<const uint64_t> ids, std::span<const float> chances) {
  const std::lock_guard lock(mutex_);
  drafts_.Note(ids, chances);
  const std::optional<InFlight> step = std::exchange(ended_, std::nullopt);
  if (head_.choices().size() == 1 || !costs_[0].has_learned()) return;
  if (!step || step->shape.requests == 0 || ids.empty()) return;
  StepShape shape = step->shape;
  shape.requests = shape.other_tokens = std::ssize(ids);
  head_.Note(step->shape.requests, step->head_choice, SpeedOfDrafts(shape));
}

std::vector<int32_t> Lengths::ChooseEach(Step step, std::span<const uint64_t> ids) {
  const std::lock_guard lock(mutex_);
  const std::vector<RecentDrafts::Token> ranked = drafts_.Ranked(ids, step.places);
  std::vector<double> gains = {0};
  for (const auto& token : ranked) gains.push_back(gains.back() + token.probability);
  std::vector<Offer> known;
  for (const int64_t size : Totals(step, std::ssize(ranked))) {
    known.push_back({size, static_cast<double>(size), gains[std::min(size, std::ssize(ranked))]});
  }
  const std::vector<int64_t> sizes = Totals(step, SizeAt(step, width_));
  const size_t choice = Choose(step, Expected(drafts_, Split::kShared, step, sizes), known);
  AddInFlight(step, known[choice].places, width_);
  return CountByRequest(ranked, known[choice].places, ids.size());
}

int64_t Lengths::ChooseTotal(Step step) {
  const std::lock_guard lock(mutex_);
  const std::vector<int64_t> sizes = Totals(step, SizeAt(step, width_));
  const int64_t total = sizes[Choose(step, Expected(drafts_, Split::kShared, step, sizes), {})];
  AddInFlight(step, total, width_);
  return total;
}

int32_t Lengths::ChooseEven(Step step, std::span<const int32_t> lengths) {
  const std::lock_guard lock(mutex_);
  std::vector<int64_t> sizes;
  for (const int32_t length : lengths) sizes.push_back(SizeAt(step, length));
  // Those past the most places all give the same step.
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  const size_t choice = Choose(step, Expected(drafts_, Split::kEven, step, sizes), {});
  AddInFlight(step, sizes[choice], lengths[choice]);
  return lengths[choice];
}

std::vector<int32_t> Lengths::Share(std::span<const uint64_t> ids, std::span<const int32_t> places,
                                    int64_t total) const {
  const std::lock_guard lock(mutex_);
  return CountByRequest(drafts_.Ranked(ids, places), total, ids.size());
}

void Lengths::Learn(Step step, double seconds) {
  const std::lock_guard lock(mutex_);
  costs_[KindOf(step)].Learn(ShapeOf(step, SizeAt(step, width_)), seconds);
}

void Lengths::Launch(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  clock_.Launch(now);
}

void Lengths::Pause() {
  const std::lock_guard lock(mutex_);
  clock_.Pause();
}

uint64_t Lengths::last_step() const {
  const std::lock_guard lock(mutex_);
  return clock_.last_number();
}

void Lengths::End(uint64_t step, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (InFlight* const ended = clock_.End(step, now)) {
    ended->shape.drafted = std::min(ended->shape.places, drafts_.CountUpTo(ended->longest));
    ended_ = *ended;
  }
  clock_.TakeTimes([&](const InFlight& timed, double seconds) {
    if (timed.shape.requests > 0) costs_[timed.kind].Learn(timed.shape, seconds);
  });
}

bool Lengths::wants_drafts() const {
  const std::lock_guard lock(mutex_);
  return plan_ != Plan::kNoDrafts;
}

int32_t Lengths::head_passes() const {
  const std::lock_guard lock(mutex_);
  return head_.choices()[head_choice_];
}

std::optional<float> Lengths::draft_cost() const {
  const std::lock_guard lock(mutex_);
  return draft_cost_;
}

int64_t Lengths::unprofitable_steps() const {
  const std::lock_guard lock(mutex_);
  return unprofitable_steps_;
}

std::vector<int64_t> Lengths::Totals(Step step, int64_t most) const {
  const std::vector<int64_t>& graphs = costs_[KindOf(step)].graph_sizes();
  const int64_t others = ShapeOf(step, 0).other_tokens;
  const int64_t room_in_graphs = graphs.empty() ? 0 : graphs.back() - others;
  const int64_t least_step = std::max<int64_t>(std::ssize(step.places) / 8, 1);
  std::vector<int64_t> sizes = {0};
  while (sizes.back() < most) {
    int64_t size = std::max<int64_t>(sizes.back() + least_step, sizes.back() * kLeastGrowth);
    if (sizes.back() < room_in_graphs) {  // The rest of a graph is free.
      size = *std::ranges::lower_bound(graphs, others + std::min(size, room_in_graphs)) - others;
    }
    sizes.push_back(std::min(size, most));
  }
  return sizes;
}

double Lengths::SpeedOfDrafts(StepShape shape) const {
  const std::span<const float> likeliest = drafts_.likeliest();
  auto tokens = static_cast<double>(shape.requests);
  double most = 0;
  for (size_t size = 0, next = 0; size <= likeliest.size(); ++size) {
    if (size == next || size == likeliest.size()) {
      shape.places = static_cast<int64_t>(size);
      shape.drafted = static_cast<double>(size);
      most = std::max(most, tokens / costs_[0].Seconds(shape));
      next = std::max<size_t>(size + 1, size * kLeastGrowth);
    }
    if (size < likeliest.size()) tokens += likeliest[size];
  }
  return most;
}

size_t Lengths::Choose(Step step, std::span<const Offer> usual, std::span<const Offer> known) {
  if (step.places.empty()) return 0;
  // A prefill makes a step long without making time any cheaper, so a second is worth what the
  // engine would make of it while only decoding. The next step will probably do that, too.
  const StepCosts& costs = costs_[KindOf(step)];
  const StepCosts& without_prefill = costs_[KindOf(false, step.has_grammar)];
  const StepShape bare = ShapeOf(step, 0);
  StepShape decoding = bare;
  if (step.has_prefill) decoding.other_tokens = bare.requests;
  const bool comparable = without_prefill.has_learned() == costs.has_learned();
  const Prices next(comparable ? without_prefill : costs, decoding, usual);
  draft_cost_ = next.DraftCost();

  const std::span<const Offer> offers = known.empty() ? usual : known;
  const Prices prices(costs, bare, offers, next.tokens_a_second());
  const Plan plan = known.empty() ? std::exchange(plan_, NextPlan(next)) : NextPlan(prices);
  const bool bold = plan == Plan::kDrafts || (plan == Plan::kFree && prices.LeadOfBoldest() > 0);
  const size_t choice = bold ? prices.boldest() : 0;
  if (offers[choice].places == 0 && prices.best() == 0 && offers.back().gain > 0) {
    ++unprofitable_steps_;
  }
  return choice;
}

Lengths::Plan Lengths::NextPlan(const Prices& prices) {
  const double loss = std::max(std::abs(prices.LeadOfBoldest()), kLeastLossOfATrial);
  saved_for_trial_ += kShareForTrials;
  const bool pays = prices.best() > 0;
  if (saved_for_trial_ < loss) return pays ? Plan::kFree : Plan::kNoDrafts;
  saved_for_trial_ = 0;
  return pays ? Plan::kNoDrafts : Plan::kDrafts;
}

void Lengths::AddInFlight(Step step, int64_t places, int32_t longest) {
  StepShape shape = ShapeOf(step, places);
  head_choice_ = shape.requests == 0 ? head_.choices().size() - 1 : head_.Choose(shape.requests);
  const int32_t most_passes = head_.choices().back();
  shape.skipped_passes =
      (most_passes - head_.choices()[head_choice_]) / std::max(most_passes * 1.0, 1.0);
  clock_.Add({KindOf(step), shape, longest, head_choice_});
}

}  // namespace draftd::client::core
