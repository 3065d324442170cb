// Statistics of a replay's drafts, beyond their counts.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace draftd::trace {

class DraftLog {
 public:
  // The draft tokens whose probability fell in one tenth of the range.
  struct Bin {
    int64_t drafted = 0;
    int64_t accepted = 0;
    double probability_sum = 0;
  };

  // The drafts that reached one depth, and those that were accepted that far.
  struct Depth {
    int64_t drafted = 0;
    int64_t accepted = 0;
  };

  // `parents` and `probabilities` may be empty. `accepted` holds indices into `tokens`.
  void Add(std::span<const int32_t> tokens, std::span<const int32_t> parents,
           std::span<const float> probabilities, std::span<const int32_t> accepted);

  const std::array<Bin, 10>& calibration() const { return bins_; }
  const std::vector<Depth>& depths() const { return depths_; }
  // A hash of every bit of every draft, in order, for telling whether two replays were the same.
  uint64_t digest() const { return digest_; }

 private:
  std::array<Bin, 10> bins_;
  std::vector<Depth> depths_;
  uint64_t digest_ = 0;
};

}  // namespace draftd::trace
