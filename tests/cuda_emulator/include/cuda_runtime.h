// What nvcc gives every .cu file: the runtime with its C++ overloads, and the device language.
#pragma once

#include <cstddef>

#include "cuda_runtime_api.h"
#include "emulator/device_functions.h"
#include "emulator/execution.h"
#include "emulator/warp_functions.h"

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names.
#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Blocks run one at a time, so a static serves, and ASan knows its bounds. The tag puts a mark in
// the symbol's name, by which the emulator finds the variable and poisons it for each block.
#define __shared__ static __attribute__((used, abi_tag("cuda_shared")))

// Code for both platforms takes its host branch here, and so the compiler's atomics.
#define __atomic_fetch_add(address, ...) \
  __atomic_fetch_add(::skerry::emulator::noted_as_atomic(address), __VA_ARGS__)
#define __atomic_compare_exchange_n(address, ...) \
  __atomic_compare_exchange_n(::skerry::emulator::noted_as_atomic(address), __VA_ARGS__)
// NOLINTEND(bugprone-reserved-identifier)

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(pointer), bytes);
}

template <class T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned flags) {
  return cudaHostAlloc(reinterpret_cast<void**>(pointer), bytes, flags);
}

template <class T>
cudaError_t cudaMallocFromPoolAsync(T** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return cudaMallocFromPoolAsync(reinterpret_cast<void**>(pointer), bytes, pool, stream);
}

template <class T>
cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  *address = const_cast<void*>(static_cast<const void*>(&symbol));
  return skerry::emulator::register_symbol(*address, sizeof(T));
}

template <class T>
cudaError_t cudaGetSymbolSize(size_t* bytes, const T& symbol) {
  *bytes = sizeof(T);
  return skerry::emulator::register_symbol(&symbol, sizeof(T));
}
