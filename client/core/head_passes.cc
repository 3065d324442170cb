#include "client/core/head_passes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace draftd::client::core {
namespace {

// The share of the engine's speed that goes on trials.
constexpr double kShareOnTrials = 0.004;
constexpr double kLeastLoss = 0.02;
constexpr double kFewestSamples = 6;
constexpr double kMostSamples = 256;

}  // namespace

void HeadPasses::Lead::Add(double sample) {
  samples = std::min(samples + 1, kMostSamples);
  mean = std::lerp(mean, sample, 1 / samples);
  square = std::lerp(square, sample * sample, 1 / samples);
}

// A trial gives two samples, which are far from independent.
double HeadPasses::Lead::error() const {
  if (samples < kFewestSamples) return INFINITY;
  return std::sqrt(std::max(square - mean * mean, 0.0) / (samples / 2));
}

HeadPasses::HeadPasses(std::vector<int32_t> choices) : choices_(std::move(choices)) {
  groups_.fill({.usual = choices_.size() - 1, .leads = std::vector<Lead>(choices_.size())});
}

size_t HeadPasses::Choose(int64_t requests) {
  Group& group = GroupOf(requests);
  if (choices_.size() == 1) return 0;
  const bool more = group.usual == 0 || (group.tries_more && group.usual + 1 < choices_.size());
  const Lead& lead = group.leads[group.usual + (more ? 1 : 0)];
  group.saved_for_trial += kShareOnTrials;
  if (group.saved_for_trial < std::max(std::abs(lead.mean) - lead.error(), kLeastLoss)) {
    return group.usual;
  }
  group.saved_for_trial = 0;
  group.tries_more = !more;
  return more ? group.usual + 1 : group.usual - 1;
}

void HeadPasses::Note(int64_t requests, size_t choice, double speed) {
  Group& group = GroupOf(requests);
  const std::optional<Noted> last = std::exchange(group.last, Noted{choice, speed});
  if (!last || (last->choice + 1 != choice && choice + 1 != last->choice)) return;
  const size_t higher = std::max(choice, last->choice);
  Lead& lead = group.leads[higher];
  lead.Add(std::log(choice == higher ? speed / last->speed : last->speed / speed));
  // In doubt, the head keeps the length that the operator gave it.
  if (group.usual == higher && lead.mean + lead.error() < 0) {
    --group.usual;
  } else if (group.usual + 1 == higher && lead.mean > 0) {
    ++group.usual;
  }
}

// Up to 2 requests, to 8, to 32 and so on.
HeadPasses::Group& HeadPasses::GroupOf(int64_t requests) {
  const size_t group =
      std::bit_width(static_cast<uint64_t>(std::max<int64_t>(requests - 1, 0))) / 2;
  return groups_[std::min(group, groups_.size() - 1)];
}

}  // namespace draftd::client::core
