// The parallel skeleton under the shared algorithms.
//
// An algorithm templated on `Lanes` is run by kCount lanes at once. All of them follow the same
// control flow with the same scalars, and divide loops by index(). On the CPU there is one lane
// and every operation below vanishes; on the GPU the lanes are a warp.
#pragma once

#include <cstdint>

#include "kernels/common/portable.h"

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
    return (__match_any_sync(kWholeWarp, value(item)) & ((1U << item) - 1)) != 0;
  }
};

template <int kWarps>
struct BlockTeam {
  using Lanes = WarpLanes;
  static constexpr int kGroups = kWarps;
  static constexpr int kCount = kWarps * kWarpSize;
  static __device__ int index() { return threadIdx.x; }
  static __device__ int group() { return threadIdx.x / kWarpSize; }
  static __device__ bool Takes(int task) { return group() == task; }
  static __device__ void Sync() { __syncthreads(); }
};
#endif

// Deals the tasks between two barriers out to a team's groups, in turn. Every thread makes one, and
// makes the same calls on it.
template <typename Team>
class Tasks {
 public:
  // All of a group's lanes call body(i), for each i below `count`.
  template <typename Body>
  DRAFTD_HD void ForGroups(int count, Body body) {
    DRAFTD_NO_UNROLL
    for (; next_ < count; next_ += Team::kGroups) body(next_);
    next_ -= count;
  }

  // One lane calls it for each.
  template <typename Body>
  DRAFTD_HD void ForLanes(int count, Body body) {
    using Lanes = typename Team::Lanes;
    ForGroups(CeilDiv<uint32_t>(count, Lanes::kCount), [&](int task) {
      if (const int i = task * Lanes::kCount + Lanes::index(); i < count) body(i);
    });
  }

 private:
  int next_ = Team::group();
};

// Writes a value that all lanes hold, after their earlier reads and before their later ones.
template <typename Lanes, typename T>
DRAFTD_HD void WriteOnce(T& place, const T& value) {
  Lanes::Sync();
  if (Lanes::index() == 0) place = value;
  Lanes::Sync();
}

}  // namespace draftd
