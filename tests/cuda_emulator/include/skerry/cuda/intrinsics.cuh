// The emulated twin of include/skerry/cuda/intrinsics.cuh, which documents each function.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "emulator/execution.h"
#include "emulator/lane_math.h"

namespace skerry::cuda {

inline constexpr int kBfloat16AndTf32MmaCapability = 80;

template <class... Params, class... Args>
cudaError_t launch(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, Args&&... args) {
  return [&](Params... params) {
    const std::vector<emulator::Argument> arguments{emulator::argument_of(params)...};
    return emulator::enqueue_kernel(reinterpret_cast<const void*>(kernel),
                                    {grid, block, shared_bytes}, stream, arguments,
                                    [kernel, params...] { kernel(params...); });
  }(std::forward<Args>(args)...);
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared_memory());
}

inline void async_copy_16(void* shared, const void* global, bool valid = true) {
  emulator::start_async_copy(shared, global, valid);
}

inline void async_copy_commit() { emulator::commit_async_copies(); }

template <int kPending>
void async_copy_wait() {
  static_assert(kPending >= 0);
  emulator::wait_for_async_copies(kPending);
}

inline void load_matrix_x2(uint32_t (&out)[2], const void* row) {
  emulator::warp_load_matrices(out, 2, /*transposed=*/false, row);
}

inline void load_matrix_x4(uint32_t (&out)[4], const void* row) {
  emulator::warp_load_matrices(out, 4, /*transposed=*/false, row);
}

inline void load_matrix_x2_transposed(uint32_t (&out)[2], const void* row) {
  emulator::warp_load_matrices(out, 2, /*transposed=*/true, row);
}

inline void load_matrix_x4_transposed(uint32_t (&out)[4], const void* row) {
  emulator::warp_load_matrices(out, 4, /*transposed=*/true, row);
}

inline void mma_m16n8k16_float16(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::warp_mma(emulator::MmaType::kFloat16, c, a, b);
}

inline void mma_m16n8k16_bfloat16(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::warp_mma(emulator::MmaType::kBfloat16, c, a, b);
}

inline void mma_m16n8k8_tf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::warp_mma(emulator::MmaType::kTf32, c, a, b);
}

template <bool kSignedA>
void mma_m16n8k32_int8(int32_t (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::warp_integer_mma(kSignedA, c, a, b);
}

inline uint32_t floats_to_float16_pair(float first, float second) {
  return emulator::float_to_float16(first) | uint32_t{emulator::float_to_float16(second)} << 16;
}

inline uint32_t floats_to_bfloat16_pair(float first, float second) {
  return emulator::float_to_bfloat16(first) | uint32_t{emulator::float_to_bfloat16(second)} << 16;
}

using emulator::bfloat16_to_float;
using emulator::fast_exp2;
using emulator::float16_to_float;
using emulator::float_to_bfloat16;
using emulator::float_to_float16;
using emulator::float_to_tf32;

}  // namespace skerry::cuda
