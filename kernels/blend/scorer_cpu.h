// The scorer's networks on the CPU.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/blend/scorer.h"

namespace draftd::blend {

enum class Instructions { kPortable, kAvx2, kAvx512Vnni };

// Those that this processor has, the fastest last.
std::vector<Instructions> SupportedInstructions();

// Thread-safe.
class CpuScorer {
 public:
  static std::unique_ptr<CpuScorer> Create(
      const Weights& weights, Instructions instructions = SupportedInstructions().back());
  virtual ~CpuScorer() = default;

  // Gives each of the candidates, and kNoneOfThem, its logit.
  virtual void Score(const Inputs& inputs, int candidates, int32_t* logits) const = 0;
  virtual void Score(const HeadInputs& inputs, int candidates, int32_t* logits) const = 0;
};

}  // namespace draftd::blend
