// The scorer's networks, run by a block.
#pragma once

#include "kernels/blend/head_inputs.h"
#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// In the first layer each thread keeps one unit in registers for all of a row's queries, and runs
// it on a share of the options. In the second each option has a warp, and each unit a lane.
class BlockScorer {
 public:
  using Team = BlockTeam<kOptions>;
  static constexpr int kWordBytes = sizeof(uint4);

  // In shared memory.
  struct Storage {
    uint4 second[kFirstUnits / kWordBytes]
                [kSecondUnits];  // By word, so that lanes read side by side.
    alignas(16) uint8_t activations[kOptions][kFirstUnits];
  };

  // A barrier must come before Score.
  __device__ BlockScorer(const Weights& weights, Storage& storage)
      : storage_(storage), head_(weights.head) {
    const NetworkOf<Inputs>& main = weights.main;
    const int unit = Team::index() % kFirstUnits;
#pragma unroll
    for (int i = 0; i < kWords; ++i) first_[i] = __ldg(Words(main.first.weights[unit]) + i);
    first_bias_ = __ldg(&main.first.bias[unit]);
    first_gain_ = __ldg(&main.first.gain[unit]);
    const int lane = WarpLanes::index();
    if (Team::group() < kFirstUnits / kWordBytes) {
      storage.second[Team::group()][lane] = __ldg(Words(main.second.weights[lane]) + Team::group());
    }
    second_bias_ = __ldg(&main.second.bias[lane]);
    second_gain_ = __ldg(&main.second.gain[lane]);
  }

  // Options that are not there are scored too, from stale inputs: a branch would cost more.
  __device__ void Score(QueryState& query, int32_t* logits) const {
    if (query.forecasts.sets == nullptr) {
      RunFirstLayer<kOptionTextInputs, kQueryTextInputs>(query.inputs);
    } else {
      RunFirstLayer<kOptionInputs, kQueryInputs>(query.inputs);
    }
    Team::Sync();

    const int option = Team::group();
    int32_t sum = second_bias_;
#pragma unroll
    for (int i = 0; i < kFirstUnits / kWordBytes; ++i) {
      sum += Dot(Words(storage_.activations[option])[i], storage_.second[i][WarpLanes::index()]);
    }
    const int32_t logit = __reduce_add_sync(kWholeWarp, UnitOutput(sum, second_gain_));
    if (WarpLanes::index() == 0) logits[option] = logit;
    if (query.opinion.exists()) WeighHead(query, logits);
  }

 private:
  static_assert(kSecondUnits == kWarpSize);
  static constexpr int kOptionWords = kOptionInputs / kWordBytes;
  static constexpr int kWords = Inputs::kCount / kWordBytes;

  // Few of a row's queries need it, so its weights come from the cache and take no registers.
  __device__ void WeighHead(QueryState& query, int32_t* logits) const {
    const int option = Team::group();
    const int lane = WarpLanes::index();
    const HeadInputs& inputs = query.head_inputs;
    Team::Sync();
    WriteHeadInputs<Team>(query, logits);
    Team::Sync();
    for (int unit = lane; unit < kFirstUnits; unit += kWarpSize) {
      const int8_t* const weights = head_.first.weights[unit];
      const int32_t sum = __ldg(&head_.first.bias[unit]) + Dot(inputs.options[option], weights) +
                          Dot(inputs.query, weights + HeadInputs::kPerOption);
      storage_.activations[option][unit] = UnitActivation(sum, __ldg(&head_.first.gain[unit]));
    }
    WarpLanes::Sync();
    const int32_t sum = __ldg(&head_.second.bias[lane]) +
                        Dot(storage_.activations[option], head_.second.weights[lane]);
    const int32_t logit =
        __reduce_add_sync(kWholeWarp, UnitOutput(sum, __ldg(&head_.second.gain[lane])));
    if (lane == 0) logits[option] = logit;
  }

  // On so many of an option's inputs, and of the query's. The rest must be zero.
  template <int kOption, int kQuery>
  __device__ void RunFirstLayer(const Inputs& inputs) const {
    static_assert(kOption % kWordBytes == 0 && kQuery % kWordBytes == 0);
    int32_t shared = first_bias_;
#pragma unroll
    for (int i = 0; i < kQuery / kWordBytes; ++i) {
      shared += Dot(Words(inputs.query)[i], first_[kOptionWords + i]);
    }
#pragma unroll
    for (int first = 0; first < kOptions; first += Team::kCount / kFirstUnits) {
      const int option = first + Team::index() / kFirstUnits;
      int32_t sum = shared;
#pragma unroll
      for (int i = 0; i < kOption / kWordBytes; ++i) {
        sum += Dot(Words(inputs.options[option])[i], first_[i]);
      }
      storage_.activations[option][Team::index() % kFirstUnits] = UnitActivation(sum, first_gain_);
    }
  }

  static __device__ const uint4* Words(const void* bytes) {
    return static_cast<const uint4*>(bytes);
  }

  // Sixteen unsigned inputs times sixteen signed weights.
  static __device__ int32_t Dot(uint4 inputs, uint4 weights) {
    int32_t sum = 0;
    const auto add = [&](uint32_t four_inputs, uint32_t four_weights) {
      asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(four_inputs), "r"(four_weights));
    };
    add(inputs.x, weights.x);
    add(inputs.y, weights.y);
    add(inputs.z, weights.z);
    add(inputs.w, weights.w);
    return sum;
  }

  // The weights are in global memory.
  template <int kCount>
  static __device__ int32_t Dot(const uint8_t (&inputs)[kCount], const int8_t* weights) {
    int32_t sum = 0;
#pragma unroll
    for (int i = 0; i < kCount / kWordBytes; ++i) {
      sum += Dot(Words(inputs)[i], __ldg(Words(weights) + i));
    }
    return sum;
  }

  Storage& storage_;
  const NetworkOf<HeadInputs>& head_;
  uint4 first_[kWords];
  int32_t first_bias_;
  int32_t first_gain_;
  int32_t second_bias_;
  int32_t second_gain_;
};

}  // namespace draftd::blend
