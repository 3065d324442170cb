// The scorer's networks, run by a warp on the tensor cores.
#pragma once

#include "kernels/blend/head_inputs.h"
#include "kernels/blend/query.h"
#include "kernels/blend/warp_weights.h"

namespace draftd::blend {

class WarpScorer {
 public:
  __device__ WarpScorer(const WarpNetwork<Inputs>& main, const WarpNetwork<HeadInputs>& head)
      : main_(main), head_(head) {}

  // Options that are not there are scored too, from stale inputs.
  __device__ void Score(const Sources& sources, Query& query) const {
    Run(main_, query.inputs, query);
    if (!query.opinion.exists()) return;
    WriteHeadInputs<WarpLanes>(sources, query);
    Run(head_, query.head_inputs, query);
  }

 private:
  static constexpr int kColumns = 4;
  static_assert(kOptions * kColumns == kWarpSize);

  // A lane reads inputs of option row(). It gets its units' sums for options 2 * column() and the
  // next.
  static __device__ int row() { return WarpLanes::index() / kColumns; }
  static __device__ int column() { return WarpLanes::index() % kColumns; }

  template <typename AnyInputs>
  static __device__ void Run(const WarpNetwork<AnyInputs>& network, const AnyInputs& inputs,
                             Query& query) {
    static_assert(AnyInputs::kPerOption % sizeof(uint2) == 0);
    RunLayer(
        network.first,
        [&](int input) {
          // Past the last input, the weights are zero.
          return input < AnyInputs::kPerOption || input >= AnyInputs::kCount
                     ? inputs.options[row()] + (input < AnyInputs::kCount ? input : 0)
                     : inputs.query + (input - AnyInputs::kPerOption);
        },
        [&](int unit, int next, int32_t sum, int32_t gain) {
          query.activations[2 * column() + next][unit] = UnitActivation(sum, gain);
        });
    WarpLanes::Sync();
    int32_t logits[2] = {};
    RunLayer(
        network.second, [&](int input) { return query.activations[row()] + input; },
        [&](int /*unit*/, int next, int32_t sum, int32_t gain) {
          logits[next] += UnitOutput(sum, gain);
        });
#pragma unroll
    for (int next = 0; next < 2; ++next) {
#pragma unroll
      for (int apart = kColumns; apart < kWarpSize; apart *= 2) {
        logits[next] += __shfl_xor_sync(kWholeWarp, logits[next], apart);
      }
    }
    if (row() < 2) query.logits[2 * column() + row()] = row() == 0 ? logits[0] : logits[1];
    WarpLanes::Sync();
  }

  // `input(i)` points at input i of option row(). Each of the lane's sums goes to `output`.
  template <int kUnits, int kFanIn, typename Input, typename Output>
  static __device__ void RunLayer(const WarpLayer<kUnits, kFanIn>& layer, Input input,
                                  Output output) {
    using Shape = WarpLayer<kUnits, kFanIn>;
    typename Shape::Row rows[Shape::kTiles];
    int32_t sums[Shape::kTiles][4];
#pragma unroll
    for (int i = 0; i < 4 * Shape::kTiles; ++i) {
      if (i % 4 == 0) rows[i / 4] = layer.rows[i / 4][row()];
      sums[i / 4][i % 4] = rows[i / 4].bias[i / 2 % 2];
    }
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
      const uint2 inputs = *reinterpret_cast<const uint2*>(input(32 * step + 8 * column()));
#pragma unroll
      for (int tile = 0; tile < Shape::kTiles; ++tile) {
        MultiplyAdd(LoadQuad(layer.weights[step][tile], WarpLanes::index()), inputs, sums[tile]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * Shape::kTiles; ++i) {
      output(i / 2 * 8 + row(), i % 2, sums[i / 4][i % 4], rows[i / 4].gain[i / 2 % 2]);
    }
  }

  static __device__ void MultiplyAdd(Quad weights, uint2 inputs, int32_t (&sums)[4]) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(weights.words[0]), "r"(weights.words[1]), "r"(weights.words[2]),
          "r"(weights.words[3]), "r"(inputs.x), "r"(inputs.y));
  }

  const WarpNetwork<Inputs>& main_;
  const WarpNetwork<HeadInputs>& head_;
};

}  // namespace draftd::blend
