// The scorer's weights, in the order in which a warp hands them to the tensor cores.
#pragma once

#include <cstdint>

#include "kernels/blend/scorer.h"

namespace draftd::blend {

// One instruction multiplies a *tile* of 16 units by a *step* of 32 inputs of each option. Lane
// 4 * row + column holds the weights of units `row` and `row + 8`, for the step's 8 inputs from
// 8 * column on.
template <int kUnits, int kFanIn>
struct alignas(16) WarpLayer {
  static constexpr int kTiles = kUnits / 16;
  static constexpr int kSteps = CeilDiv(kFanIn, 32);

  static WarpLayer From(const Layer<kUnits, kFanIn>& layer) {
    WarpLayer arranged = {};
    for (int unit = 0; unit < kUnits; ++unit) {
      const int tile = unit / 16;
      const int half = unit / 8 % 2;
      const int row = unit % 8;
      arranged.rows[tile][row].bias[half] = layer.bias[unit];
      arranged.rows[tile][row].gain[half] = layer.gain[unit];
      for (int input = 0; input < kFanIn; ++input) {
        auto& lane = arranged.weights[input / 32][tile][4 * row + input / 8 % 4];
        lane[input / 4 % 2][half][input % 4] = layer.weights[unit][input];
      }
    }
    return arranged;
  }

  struct alignas(16) Row {
    int32_t bias[2];
    int32_t gain[2];
  };

  int8_t weights[kSteps][kTiles][kWarpSize][2][2][4];
  Row rows[kTiles][8];
};

template <typename AnyInputs>
struct WarpNetwork {
  explicit WarpNetwork(const NetworkOf<AnyInputs>& network)
      : first(first.From(network.first)), second(second.From(network.second)) {}

  WarpLayer<kFirstUnits, AnyInputs::kCount> first;
  WarpLayer<kSecondUnits, kFirstUnits> second;
};

struct WarpWeights {
  explicit WarpWeights(const Weights& weights) : main(weights.main), head(weights.head) {}

  WarpNetwork<Inputs> main;
  WarpNetwork<HeadInputs> head;
};

}  // namespace draftd::blend
