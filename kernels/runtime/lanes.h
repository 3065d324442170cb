// The parallel skeleton under the shared algorithms.
//
// An algorithm templated on `Lanes` is run by kCount lanes at once. All of them follow the same
// control flow with the same scalars, and divide loops by index(). On the CPU there is one lane
// and every operation below vanishes; on the GPU the lanes are a warp.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/common/portable.h"
#include "kernels/runtime/quad.h"

namespace draftd {

inline constexpr int kWarpSize = 32;

struct SingleLane {
  static constexpr int kCount = 1;
  static DRAFTD_HD int index() { return 0; }
  // Makes every lane's earlier writes visible to all lanes.
  static DRAFTD_HD void Sync() {}
  // The least, the greatest, the sum and the bitwise or of all lanes' values.
  static DRAFTD_HD uint32_t Least(uint32_t value) { return value; }
  static DRAFTD_HD uint32_t Greatest(uint32_t value) { return value; }
  static DRAFTD_HD uint32_t Sum(uint32_t value) { return value; }
  static DRAFTD_HD uint32_t Union(uint32_t value) { return value; }
  // Bit i is holds(i), for each of up to kWarpSize items.
  template <int kItems, typename Predicate>
  static DRAFTD_HD uint32_t Mask(Predicate holds) {
    uint32_t mask = 0;
    for (int i = 0; i < kItems; ++i) mask |= static_cast<uint32_t>(holds(i)) << i;
    return mask;
  }
  // In a loop over kWarpSize items, which all lanes are in: whether value(item) is an earlier
  // item's.
  template <typename Value>
  static DRAFTD_HD bool RepeatsEarlier(int item, Value value) {
    uint32_t repeats = 0;
    for (int i = 0; i < item; ++i) repeats |= static_cast<uint32_t>(value(i) == value(item));
    return repeats != 0;
  }
};

// A Team is kGroups groups of Lanes, which may follow different paths between barriers. It also
// serves as one wide set of lanes, without the reductions.
struct SoloTeam : SingleLane {
  using Lanes = SingleLane;
  static constexpr int kGroups = 1;
  static DRAFTD_HD int group() { return 0; }
  // Whether the caller's group is the one that does this task.
  static DRAFTD_HD bool Takes(int /*task*/) { return true; }
};

#ifdef __CUDACC__
inline constexpr uint32_t kWholeWarp = 0xffffffff;

// The last three methods are for code that only a warp runs.
struct WarpLanes {
  static constexpr int kCount = kWarpSize;
  static __device__ int index() { return threadIdx.x % kWarpSize; }
  static __device__ void Sync() { __syncwarp(); }
  static __device__ uint32_t Least(uint32_t value) { return __reduce_min_sync(kWholeWarp, value); }
  static __device__ uint32_t Greatest(uint32_t value) {
    return __reduce_max_sync(kWholeWarp, value);
  }
  static __device__ uint32_t Sum(uint32_t value) { return __reduce_add_sync(kWholeWarp, value); }
  static __device__ uint32_t Union(uint32_t value) { return __reduce_or_sync(kWholeWarp, value); }
  template <int kItems, typename Predicate>
  static __device__ uint32_t Mask(Predicate holds) {
    return __ballot_sync(kWholeWarp, index() < kItems && holds(index()));
  }
  template <typename Value>
  static __device__ bool RepeatsEarlier(int item, Value value) {
    return (Alike(value(item)) & ((1U << item) - 1)) != 0;
  }
  // A bit for each lane that says yes, and for each that has the caller's value.
  static __device__ uint32_t Vote(bool yes) { return __ballot_sync(kWholeWarp, yes); }
  static __device__ uint32_t Alike(uint32_t value) { return __match_any_sync(kWholeWarp, value); }
  // The value of the lane whose index differs from the caller's by these bits.
  static __device__ uint32_t Swap(uint32_t value, int bits) {
    return __shfl_xor_sync(kWholeWarp, value, bits);
  }
};

template <int kWarps>
struct BlockTeam {
  using Lanes = WarpLanes;
  static constexpr int kGroups = kWarps;
  static constexpr int kCount = kWarps * kWarpSize;
  static __device__ int index() { return threadIdx.x; }
  // The shuffle tells the compiler that a warp's lanes take the same branches. All must call it.
  static __device__ int group() { return __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0); }
  static __device__ bool Takes(int task) { return group() == task; }
  static __device__ void Sync() { __syncthreads(); }
};
#endif

// A bit for each lane before the caller's.
template <typename Lanes>
DRAFTD_HD uint32_t EarlierLanes() {
  return (1U << Lanes::index()) - 1;
}

// Lanes::Swap for each word of a value.
template <typename Lanes, typename T>
DRAFTD_HD T Swap(T value, int bits) {
  uint32_t words[sizeof(T) / sizeof(uint32_t)];
  memcpy(words, &value, sizeof(T));
  DRAFTD_UNROLL
  for (uint32_t& word : words) word = Lanes::Swap(word, bits);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Divides up to kWarpSize items among the lanes. For a warp that takes no loop.
template <typename Lanes, typename Body>
DRAFTD_HD void ForEachLane(int count, Body body) {
  if constexpr (Lanes::kCount == 1) {
    for (int i = 0; i < count; ++i) body(i);
  } else if (Lanes::index() < count) {
    body(Lanes::index());
  }
}

template <typename Lanes, typename T>
DRAFTD_HD void ZeroTogether(T& aligned) {
  constexpr uint32_t kQuads = sizeof(T) / kQuadBytes;
  static_assert(sizeof(T) % kQuadBytes == 0);
  DRAFTD_UNROLL
  for (uint32_t first = 0; first < kQuads; first += Lanes::kCount) {
    if (first + Lanes::index() < kQuads) StoreQuad(&aligned, first + Lanes::index(), {});
  }
}

// Writes a value that all lanes hold, after their earlier reads and before their later ones.
template <typename Lanes, typename T>
DRAFTD_HD void WriteOnce(T& place, const T& value) {
  Lanes::Sync();
  if (Lanes::index() == 0) place = value;
  Lanes::Sync();
}

}  // namespace draftd
