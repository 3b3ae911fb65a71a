// What the emulated headers call in the emulator's library. Not for kernels or tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <type_traits>

#include "emulator/lane_math.h"
#include "emulator/runtime_types.h"
#include "emulator/vector_types.h"

namespace skerry::emulator {

// Repeated, this is NaN in every floating-point type and an index far out of range. All ones would
// be NaN too, but also the -1 that marks an empty slot, and so would hide a missing fill.
inline constexpr uint64_t kPoison = 0x7FF77FF77FF77FF7;
void poison(void* memory, size_t bytes);

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
};

// Queues `body` to run once per thread. `entry` is the kernel's address; `pointers` has each
// argument that is a pointer, and null for the others.
cudaError_t enqueue_kernel(const void* entry, const LaunchShape& shape, cudaStream_t stream,
                           std::initializer_list<const void*> pointers, std::function<void()> body);

// Queues `body` to run once with a kernel's view of memory: a library's algorithm.
cudaError_t enqueue_algorithm(cudaStream_t stream, std::initializer_list<const void*> pointers,
                              std::function<void()> body);

cudaError_t register_symbol(const void* address, size_t bytes);

// The rest is called by device threads.

// Returns how many threads passed a true predicate.
int block_barrier(bool predicate, const char* file, int line);

// Waits for the living lanes in `mask` to arrive with the same `combine`, which then runs once on
// the 32 lanes' slots. A lane that takes no part has a null slot.
using Combine = void (*)(void* const* slots);
void warp_collective(unsigned mask, Combine combine, void* slot);

int lane_index();

// Now and then lets the block's other threads run first.
void maybe_yield();

void* dynamic_shared_memory();

void start_async_copy(void* shared, const void* global, bool valid);
void commit_async_copies();
void wait_for_async_copies(int pending_groups);

void warp_mma(MmaType type, float* c, const uint32_t* a, const uint32_t* b);
void warp_integer_mma(bool signed_a, int32_t* c, const uint32_t* a, const uint32_t* b);
void warp_load_matrices(uint32_t* out, int count, bool transposed, const void* row);

template <class T>
const void* pointer_or_null([[maybe_unused]] const T& argument) {
  if constexpr (std::is_convertible_v<T, const void*> && std::is_pointer_v<T>) {
    return argument;
  } else {
    return nullptr;
  }
}

}  // namespace skerry::emulator
