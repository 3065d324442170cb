// Statistics of a replay's drafts, beyond their counts.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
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
           std::span<const float> probabilities, std::span<const int32_t> accepted) {
    for (const auto bytes :
         {std::as_bytes(tokens), std::as_bytes(parents), std::as_bytes(probabilities)}) {
      digest_ = XXH64(bytes.data(), bytes.size(), digest_);
    }
    size_t deepest = parents.empty() ? tokens.size() : 0;
    for (int32_t i = 0; i < std::ssize(parents); ++i) {
      size_t depth = 1;
      for (int32_t at = i; parents[at] >= 0 && parents[at] < at; at = parents[at]) ++depth;
      deepest = std::max(deepest, depth);
    }
    depths_.resize(std::max(depths_.size(), deepest));
    for (size_t depth = 0; depth < deepest; ++depth) {
      ++depths_[depth].drafted;
      depths_[depth].accepted += depth < accepted.size() ? 1 : 0;
    }
    for (int32_t i = 0; i < std::ssize(probabilities); ++i) {
      Bin& bin = bins_[std::clamp(static_cast<int>(probabilities[i] * 10), 0, 9)];
      ++bin.drafted;
      bin.accepted += std::ranges::count(accepted, i);
      bin.probability_sum += probabilities[i];
    }
  }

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
