// Built-in variables and functions of device code, apart from those of a warp.
#pragma once

#include <math.h>

#include <bit>
#include <cstdint>
#include <type_traits>

#include "emulator/execution.h"
#include "emulator/vector_types.h"

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
inline constexpr int warpSize = 32;

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names.

// The defaults identify the call, so that threads waiting at different barriers are reported.
inline int __syncthreads_count(int predicate, const char* file = __builtin_FILE(),
                               int line = __builtin_LINE()) {
  return skerry::emulator::block_barrier(predicate != 0, file, line);
}
inline int __syncthreads_or(int predicate, const char* file = __builtin_FILE(),
                            int line = __builtin_LINE()) {
  return __syncthreads_count(predicate, file, line) != 0;
}
inline int __syncthreads_and(int predicate, const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) {
  return __syncthreads_count(predicate == 0, file, line) == 0;
}
inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  __syncthreads_count(0, file, line);
}

// One thread runs at a time, so memory is always in order; a fence is only a place to switch.
inline void __threadfence() { skerry::emulator::maybe_yield(); }
inline void __threadfence_block() { skerry::emulator::maybe_yield(); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<uint64_t>(bits)); }
inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(uint64_t{a} * b >> 32);
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<__uint128_t>(a) * b >> 64);
}

inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }

// NOLINTEND(bugprone-reserved-identifier)

// Floating-point code says fminf or fmaxf, which state what becomes of NaN.
template <class T>
  requires std::is_integral_v<T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
  requires std::is_integral_v<T>
T max(T a, T b) {
  return a < b ? b : a;
}

namespace skerry::emulator {

// The types that CUDA has atomics for: `long`, and so int64_t, is not one. Floating-point atomics
// are left out because their sums do not repeat.
template <class T>
concept AtomicWord =
    std::is_same_v<T, int> || std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>;
template <class T>
concept OrderedAtomicWord = AtomicWord<T> || std::is_same_v<T, long long>;

// Switching threads first makes compare-and-swap loops lose their races, as they do on a GPU.
template <class T, class Update>
T atomic_update(T* address, Update update) {
  maybe_yield();
  const T old = *noted_as_atomic(address);
  *address = update(old);
  return old;
}

}  // namespace skerry::emulator

template <skerry::emulator::AtomicWord T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  using Wrapping = std::make_unsigned_t<T>;
  return skerry::emulator::atomic_update(address, [=](T old) {
    return static_cast<T>(static_cast<Wrapping>(old) + static_cast<Wrapping>(value));
  });
}
template <skerry::emulator::OrderedAtomicWord T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address, [=](T old) { return min(old, value); });
}
template <skerry::emulator::OrderedAtomicWord T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address, [=](T old) { return max(old, value); });
}
template <skerry::emulator::AtomicWord T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address, [=](T old) { return old | value; });
}
template <skerry::emulator::AtomicWord T>
T atomicAnd(T* address, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address, [=](T old) { return old & value; });
}
template <skerry::emulator::AtomicWord T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address, [=](T) { return value; });
}
template <skerry::emulator::AtomicWord T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return skerry::emulator::atomic_update(address,
                                         [=](T old) { return old == expected ? value : old; });
}
