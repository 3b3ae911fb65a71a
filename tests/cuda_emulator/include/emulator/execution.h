// What the emulated headers call in the emulator's library. Not for kernels or tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <vector>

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

struct Argument {
  std::vector<uintptr_t> words;  // Those that could be addresses.
  bool is_pointer = false;
};

// Makes each word that is an address in pageable memory one that faults. It may be mere padding, so
// only a kernel that uses it is wrong.
void spoil_host_addresses(void* words, size_t bytes);

template <class T>
Argument argument_of(T& value) {
  Argument argument{{}, std::is_pointer_v<T>};
  if constexpr (std::is_trivially_copyable_v<T> && alignof(T) >= alignof(void*)) {
    constexpr size_t kBytes = sizeof(T);
    if constexpr (std::is_class_v<T> && !std::is_const_v<T>) spoil_host_addresses(&value, kBytes);
    argument.words.resize(kBytes / sizeof(uintptr_t));
    std::memcpy(argument.words.data(), static_cast<const void*>(&value), kBytes);
  }
  return argument;
}

// Queues `body` to run once per thread. `entry` is the kernel's address.
cudaError_t enqueue_kernel(const void* entry, const LaunchShape& shape, cudaStream_t stream,
                           const std::vector<Argument>& arguments, std::function<void()> body);

// Queues `body` to run once with a kernel's view of memory: a library's algorithm.
cudaError_t enqueue_algorithm(cudaStream_t stream, const std::vector<Argument>& arguments,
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

// Other blocks see what an atomic stores at once. Outside a kernel this does nothing.
void note_atomic(const void* address, size_t bytes);

template <class T>
T* noted_as_atomic(T* address) {
  note_atomic(const_cast<std::remove_volatile_t<T>*>(address), sizeof(T));
  return address;
}

}  // namespace skerry::emulator
