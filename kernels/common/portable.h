// What lets one function body compile for both the host and the device.
#pragma once

#ifdef __CUDACC__
#define DRAFTD_HD __host__ __device__ __forceinline__
#else
#define DRAFTD_HD inline
#endif

#ifdef __CUDA_ARCH__
#define DRAFTD_UNROLL _Pragma("unroll")
#else
#define DRAFTD_UNROLL
#endif

// Compiles a host function, and all that it calls, once per vector width; the loader picks one.
// It picks before ThreadSanitizer's runtime is up, which crashes an instrumented program.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define DRAFTD_SIMD_CLONES __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define DRAFTD_SIMD_CLONES
#endif

namespace draftd {

// By value, unlike std::min: device code cannot take the address of a host constant.
template <typename T>
DRAFTD_HD constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
DRAFTD_HD constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
DRAFTD_HD constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
DRAFTD_HD constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

DRAFTD_HD void Prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#else
  __builtin_prefetch(address);
#endif
}

}  // namespace draftd
