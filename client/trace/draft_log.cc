#include "client/trace/draft_log.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace draftd::trace {

void DraftLog::Add(std::span<const int32_t> tokens, std::span<const int32_t> parents,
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

}  // namespace draftd::trace
