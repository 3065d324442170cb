// The scorer's networks, run by a warp on the tensor cores.
#pragma once

#include "kernels/blend/head_inputs.h"
#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// One instruction multiplies 16 units' weights by 32 inputs of each of the 8 options, in integers.
// Four lanes share a unit's or an option's row, and a sum does not care in which order its terms
// come. So each lane takes 16 neighbouring bytes of both, and the weights need no layout of their
// own.
class WarpScorer {
 public:
  // In shared memory. Few queries need the head's network, so that comes from the cache.
  struct Storage {
    NetworkOf<Inputs> main;
  };

  __device__ WarpScorer(const Storage& storage, const NetworkOf<HeadInputs>& head)
      : main_(storage.main), head_(head) {}

  // Options that are not there are scored too, from stale inputs.
  __device__ void Score(const Sources& sources, Query& query) const {
    Run(main_, query.inputs, query);
    if (!query.opinion.exists()) return;
    WriteHeadInputs<WarpLanes>(sources, query);
    Run(head_, query.head_inputs, query);
  }

 private:
  static constexpr int kTileUnits = 16;
  static constexpr int kRowLanes = 4;
  static constexpr int kWordBytes = sizeof(uint4);
  static_assert(kOptions * kRowLanes == kWarpSize);

  // A lane reads the weights of units row() and row() + 8 of a tile, and the inputs of option row().
  // It gets those units' sums for options 2 * column() and the next.
  static __device__ int row() { return WarpLanes::index() / kRowLanes; }
  static __device__ int column() { return WarpLanes::index() % kRowLanes; }

  static __device__ uint4 WordAt(const void* bytes, int word) {
    return static_cast<const uint4*>(bytes)[word];
  }

  template <typename AnyInputs>
  static __device__ void Run(const NetworkOf<AnyInputs>& network, const AnyInputs& inputs,
                             Query& query) {
    constexpr int kOptionWords = AnyInputs::kPerOption / kWordBytes;
    static_assert(AnyInputs::kPerOption % kWordBytes == 0);
    RunLayer(
        network.first,
        [&](int word) {
          return word < kOptionWords ? inputs.options[row()] + word * kWordBytes
                                     : inputs.query + (word - kOptionWords) * kWordBytes;
        },
        [&](int unit, int half, int32_t sum, int32_t gain) {
          query.activations[2 * column() + half][unit] = UnitActivation(sum, gain);
        });
    WarpLanes::Sync();
    int32_t logits[2] = {};
    RunLayer(
        network.second, [&](int word) { return query.activations[row()] + word * kWordBytes; },
        [&](int /*unit*/, int half, int32_t sum, int32_t gain) {
          logits[half] += UnitOutput(sum, gain);
        });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int apart = kRowLanes; apart < kWarpSize; apart *= 2) {
        logits[half] += __shfl_xor_sync(kWholeWarp, logits[half], apart);
      }
      if (row() == 0) query.logits[2 * column() + half] = logits[half];
    }
    WarpLanes::Sync();
  }

  // `input(word)` points at so many words into the inputs of option row(). Each of the lane's sums
  // goes to `output`.
  template <int kUnits, int kFanIn, typename Input, typename Output>
  static __device__ void RunLayer(const Layer<kUnits, kFanIn>& layer, Input input, Output output) {
    constexpr int kWords = kFanIn / kWordBytes;
    constexpr int kTiles = kUnits / kTileUnits;
    int32_t sums[kTiles][4] = {};
#pragma unroll
    for (int first = 0; first < kWords; first += kRowLanes) {
      const bool beyond = first + kRowLanes > kWords && first + column() >= kWords;
      const int word = beyond ? 0 : first + column();
      const uint4 inputs = beyond ? uint4{} : WordAt(input(word), 0);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const uint4 low = WordAt(layer.weights[tile * kTileUnits + row()], word);
        const uint4 high = WordAt(layer.weights[tile * kTileUnits + 8 + row()], word);
        MultiplyAdd({low.x, high.x, low.y, high.y}, {inputs.x, inputs.y}, sums[tile]);
        MultiplyAdd({low.z, high.z, low.w, high.w}, {inputs.z, inputs.w}, sums[tile]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int unit = 8 * i + row();
      const int32_t bias = layer.bias[unit];
      const int32_t gain = layer.gain[unit];
      output(unit, 0, sums[i / 2][i % 2 * 2] + bias, gain);
      output(unit, 1, sums[i / 2][i % 2 * 2 + 1] + bias, gain);
    }
  }

  static __device__ void MultiplyAdd(uint4 weights, uint2 inputs, int32_t (&sums)[4]) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(inputs.x),
          "r"(inputs.y));
  }

  const NetworkOf<Inputs>& main_;
  const NetworkOf<HeadInputs>& head_;
};

}  // namespace draftd::blend
