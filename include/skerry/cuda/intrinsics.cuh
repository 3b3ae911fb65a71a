// Kernel launch, dynamic shared memory and inline PTX, for sm_75 and later.
//
// No other file may use these: the emulator replaces this header alone, with its twin in
// tests/cuda_emulator/include. Change the two together.
#pragma once

#ifndef __CUDACC__
#error "skerry/cuda/intrinsics.cuh needs a CUDA compiler"
#endif

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace skerry::cuda {

// The compute capability (10 * major + minor) that the bfloat16 and TF32 products need. They
// compile below it, so that one source serves every architecture, but trap: check before launching.
inline constexpr int kBfloat16AndTf32MmaCapability = 80;

namespace detail {

// Static and dynamic shared memory count together towards the default limit of 48 KiB. The limit
// is raised all the way, so that threads launching with different sizes cannot undercut each other.
inline cudaError_t allow_dynamic_shared(const void* kernel, size_t bytes) {
  cudaFuncAttributes attributes;
  if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
  if (bytes <= static_cast<size_t>(attributes.maxDynamicSharedSizeBytes)) return cudaSuccess;
  int device = 0;
  int limit = 0;
  if (cudaError_t error = cudaGetDevice(&device)) return error;
  if (cudaError_t error =
          cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {
    return error;
  }
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              limit - static_cast<int>(attributes.sharedSizeBytes));
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace detail

// Queues `kernel(args...)` and returns this launch's own error. Unlike <<<>>> followed by
// cudaGetLastError(), it never reports what an earlier, recoverable failure left behind.
template <class... Params, class... Args>
cudaError_t launch(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, Args&&... args) {
  const void* entry = reinterpret_cast<const void*>(kernel);
  if (shared_bytes > 0) {
    if (cudaError_t error = detail::allow_dynamic_shared(entry, shared_bytes)) return error;
  }
  return [&](Params... params) {
    void* addresses[] = {&params..., nullptr};
    return cudaLaunchKernel(entry, grid, block, addresses, shared_bytes, stream);
  }(std::forward<Args>(args)...);
}

// The block's `shared_bytes` of dynamic shared memory, 16-byte aligned.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// Starts copying 16 bytes from global to shared memory; both addresses are 16-byte aligned.
// Unless `valid`, writes zeros and does not read `global`.
__device__ __forceinline__ void async_copy_16(void* shared, const void* global, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(detail::shared_address(shared)), "l"(__cvta_generic_to_global(global)),
                 "r"(valid ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{0, 0, 0, 0};
  asm volatile("" ::: "memory");  // The caller reads these bytes through another type.
#endif
}

// Closes this thread's current group of copies.
__device__ __forceinline__ void async_copy_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most the newest `kPending` of this thread's groups are in flight. Other threads
// see the data only after a barrier.
template <int kPending>
__device__ __forceinline__ void async_copy_wait() {
  static_assert(kPending >= 0);
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// The functions from here to the conversions are called by all 32 lanes of a warp together.
// Below, g = lane / 4 and t = lane % 4; a register of two 16-bit values has the first in its low
// half.

// Loads 8 x 8 matrices of 16-bit values. Lane 8m + r passes row r of matrix m: 16 aligned bytes of
// shared memory. out[m] gets elements (g, 2t) and (g, 2t + 1) of matrix m, or of its transpose.
// For the x2 forms, lanes 16 to 31 must pass a valid row too, which is ignored.
__device__ __forceinline__ void load_matrix_x2(uint32_t (&out)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(detail::shared_address(row))
               : "memory");
}

__device__ __forceinline__ void load_matrix_x4(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(detail::shared_address(row))
               : "memory");
}

__device__ __forceinline__ void load_matrix_x2_transposed(uint32_t (&out)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1])
               : "r"(detail::shared_address(row))
               : "memory");
}

__device__ __forceinline__ void load_matrix_x4_transposed(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(detail::shared_address(row))
               : "memory");
}

// C (16 x 8) += A (16 x 16) * B (16 x 8), where
//   a[i] = A(g + 8 * (i % 2), 2t + 8 * (i / 2)) and the next column,
//   b[i] = B(2t + 8i, g) and the next row,
//   c[i] = C(g + 8 * (i / 2), 2t + i % 2).
__device__ __forceinline__ void mma_m16n8k16_float16(float (&c)[4], const uint32_t (&a)[4],
                                                     const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * step]), "r"(a[2 * step + 1]), "r"(b[step]));
  }
#endif
}

// The same layout. Traps below kBfloat16AndTf32MmaCapability.
__device__ __forceinline__ void mma_m16n8k16_bfloat16([[maybe_unused]] float (&c)[4],
                                                      [[maybe_unused]] const uint32_t (&a)[4],
                                                      [[maybe_unused]] const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  __trap();
#endif
}

// C (16 x 8) += A (16 x 8) * B (8 x 8) on results of float_to_tf32, with c as above and
//   a[i] = A(g + 8 * (i % 2), t + 4 * (i / 2)),
//   b[i] = B(t + 4i, g).
// Traps below kBfloat16AndTf32MmaCapability.
__device__ __forceinline__ void mma_m16n8k8_tf32([[maybe_unused]] float (&c)[4],
                                                 [[maybe_unused]] const uint32_t (&a)[4],
                                                 [[maybe_unused]] const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  __trap();
#endif
}

// C (16 x 8) += A (16 x 32) * B (32 x 8), where B is int8 and A is int8 or uint8, with c as above
// and four values in a register, the first in its low byte:
//   a[i] = A(g + 8 * (i % 2), 4t + 16 * (i / 2)) and the next three columns,
//   b[i] = B(4t + 16i, g) and the next three rows.
// Sums wrap.
template <bool kSignedA>
__device__ __forceinline__ void mma_m16n8k32_int8(int32_t (&c)[4], const uint32_t (&a)[4],
                                                  const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSignedA) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kSignedA) {
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
                   : "r"(a[i]), "r"(b[i / 2]));
    } else {
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
                   : "r"(a[i]), "r"(b[i / 2]));
    }
  }
#endif
}

// Rounds to 10 fraction bits, ties away from zero. The result's low 13 bits mean nothing.
__device__ __forceinline__ uint32_t float_to_tf32(float value) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
#else
  return (value != value ? 0x7FFFFFFFu : __float_as_uint(value) + 0x1000u) & 0xFFFFE000u;
#endif
}

// The 16-bit conversions round to nearest, ties to even. NaN stays NaN, but not its payload.
__device__ __forceinline__ uint16_t float_to_float16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ float float16_to_float(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ uint16_t float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  if (value != value) return 0x7FFF;
  const uint32_t bits = __float_as_uint(value);
  return static_cast<uint16_t>((bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16);
#endif
}

__device__ __forceinline__ float bfloat16_to_float(uint16_t bits) {
  return __uint_as_float(uint32_t{bits} << 16);
}

// Two conversions at once, into a register for mma.
__device__ __forceinline__ uint32_t floats_to_float16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
#else
  return float_to_float16(first) | uint32_t{float_to_float16(second)} << 16;
#endif
}

__device__ __forceinline__ uint32_t floats_to_bfloat16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
#else
  return float_to_bfloat16(first) | uint32_t{float_to_bfloat16(second)} << 16;
#endif
}

// 2^x in one instruction, within two units in the last place. Subnormal results become zero.
__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace skerry::cuda
