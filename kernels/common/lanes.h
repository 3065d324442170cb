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
  // The least or greatest of all lanes' values.
  static DRAFTD_HD uint32_t Least(uint32_t value) { return value; }
  static DRAFTD_HD uint32_t Greatest(uint32_t value) { return value; }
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
};
#endif

// Writes a value that all lanes hold, after their earlier reads and before their later ones.
template <typename Lanes, typename T>
DRAFTD_HD void WriteOnce(T& place, const T& value) {
  Lanes::Sync();
  if (Lanes::index() == 0) place = value;
  Lanes::Sync();
}

}  // namespace draftd
