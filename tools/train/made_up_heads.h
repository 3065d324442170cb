// Heads of every strength, made from the model's own forecasts in a recording.
//
// Without them, the network would learn how far to trust the few heads that were recorded, and not
// how to tell that from a head's record.
#pragma once

#include <deque>
#include <random>
#include <vector>

#include "tools/train/recording.h"

namespace draftd::train {

class MadeUpHeads {
 public:
  // Each of its requests gets a head of its own.
  MadeUpHeads(const LiveRecording& recording, std::mt19937_64& random);

  // As LiveRecording::head_passes. They borrow from this.
  const std::vector<std::vector<ForwardPass>>& passes() const { return passes_; }

 private:
  struct Chain {
    std::vector<Token> tokens;
    std::vector<int32_t> parents;
    std::vector<Token> top_tokens;
    std::vector<float> top_logits;
  };

  std::deque<Chain> chains_;
  std::vector<std::vector<ForwardPass>> passes_;
};

}  // namespace draftd::train
