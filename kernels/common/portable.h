// What lets one function body compile for both the host and the device.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#ifdef __CUDACC__
#define DRAFTD_HD __host__ __device__ __forceinline__
#else
#define DRAFTD_HD inline
#endif

#ifdef __CUDA_ARCH__
#define DRAFTD_UNROLL _Pragma("unroll")
#define DRAFTD_UNROLL_ALL _Pragma("unroll")
#define DRAFTD_NO_UNROLL _Pragma("unroll 1")
#define DRAFTD_UNROLL_LITTLE _Pragma("unroll 4")
#define DRAFTD_VECTOR_LOOP
#elif defined(__CUDACC__) || defined(__clang__)
#define DRAFTD_UNROLL
#define DRAFTD_UNROLL_ALL
#define DRAFTD_NO_UNROLL
#define DRAFTD_UNROLL_LITTLE
#define DRAFTD_VECTOR_LOOP
#else
#define DRAFTD_UNROLL _Pragma("GCC unroll 8")
#define DRAFTD_NO_UNROLL
#define DRAFTD_UNROLL_LITTLE
// GCC makes vectors of an outer loop only if it is left whole, and the inner ones are gone.
#define DRAFTD_UNROLL_ALL _Pragma("GCC unroll 32")
#define DRAFTD_VECTOR_LOOP _Pragma("GCC unroll 1")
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

#ifdef __CUDA_ARCH__
DRAFTD_HD uint32_t PopCount(uint32_t bits) { return __popc(bits); }
DRAFTD_HD int CountLeadingZeros(uint32_t bits) { return __clz(static_cast<int>(bits)); }
DRAFTD_HD int CountTrailingZeros(uint32_t bits) { return CountLeadingZeros(__brev(bits)); }
// A float's exponent and first four bits.
DRAFTD_HD uint32_t Log2InSixteenths(uint32_t value) {
  return (__float_as_uint(__uint2float_rz(value)) >> 19) - 127 * 16;
}
// The GPU has no instruction for integers. The floats' quotient is exact or one too high.
DRAFTD_HD uint32_t SmallQuotient(uint32_t dividend, uint32_t divisor) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(static_cast<float>(divisor)));
  const auto quotient = static_cast<uint32_t>(fmaf(static_cast<float>(dividend), inverse, 0.0625F));
  return quotient - (quotient * divisor > dividend ? 1 : 0);
}
DRAFTD_HD uint32_t AtomicAdd(uint32_t& place, uint32_t value) { return atomicAdd(&place, value); }
DRAFTD_HD uint32_t AtomicMax(uint32_t& place, uint32_t value) { return atomicMax(&place, value); }
DRAFTD_HD uint32_t AtomicOr(uint32_t& place, uint32_t value) { return atomicOr(&place, value); }
DRAFTD_HD uint32_t AtomicClaim(uint32_t& place, uint32_t value) {
  return atomicCAS(&place, 0, value);
}
#else
DRAFTD_HD uint32_t PopCount(uint32_t bits) { return std::popcount(bits); }
DRAFTD_HD int CountLeadingZeros(uint32_t bits) { return std::countl_zero(bits); }
DRAFTD_HD int CountTrailingZeros(uint32_t bits) { return std::countr_zero(bits); }
// With a straight line between powers of two. The value is not zero.
DRAFTD_HD uint32_t Log2InSixteenths(uint32_t value) {
  const int zeros = CountLeadingZeros(value);
  return 16 * (31 - zeros) + (value << zeros >> 27 & 15);
}
// For quotients of up to 2^16, and operands of up to 2^31.
DRAFTD_HD uint32_t SmallQuotient(uint32_t dividend, uint32_t divisor) { return dividend / divisor; }
// These return the old value. They are atomic among a kernel's threads, and the CPU has only one.
DRAFTD_HD uint32_t AtomicAdd(uint32_t& place, uint32_t value) {
  return std::exchange(place, place + value);
}
DRAFTD_HD uint32_t AtomicMax(uint32_t& place, uint32_t value) {
  return std::exchange(place, Max(place, value));
}
DRAFTD_HD uint32_t AtomicOr(uint32_t& place, uint32_t value) {
  return std::exchange(place, place | value);
}
// Writes only over a zero.
DRAFTD_HD uint32_t AtomicClaim(uint32_t& place, uint32_t value) {
  return std::exchange(place, place == 0 ? value : place);
}
#endif

DRAFTD_HD void Prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#else
  __builtin_prefetch(address);
  // GCC deletes calls to a function that does nothing but prefetch.
  asm volatile("");
#endif
}

}  // namespace draftd
