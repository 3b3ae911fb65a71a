// The steps from which index work is built, so that it can be one source for both platforms. All
// are queued on the context's stream.
#pragma once

#include <cstdint>

#include "ops/platform.h"
#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/runtime/transfer.h"

namespace skerry {

// These two take at most 2^31 - 1 elements.

void sort_by_key(OnCpu, const Context&, Buffer<uint64_t>& keys, Buffer<int32_t>& values, int bits);
void sort_by_key(OnCuda, const Context&, Buffer<uint64_t>& keys, Buffer<int32_t>& values, int bits);

void exclusive_scan(OnCpu, const Context&, BufferView<int32_t> values);
void exclusive_scan(OnCuda, const Context&, BufferView<int32_t> values);

/// A stable sort of keys that are below 2^bits, or `kNone`. `values` go with them, unless empty.
/// Either buffer may be replaced by another.
inline void sort_by_key(const Context& context, Buffer<uint64_t>& keys, Buffer<int32_t>& values,
                        int bits) {
  if (keys.size() < 2 || bits == 0) return;
  visit_platform(context, [&](auto on) { sort_by_key(on, context, keys, values, bits); });
}

/// Replaces each value by the sum of those before it.
inline void exclusive_scan(const Context& context, BufferView<int32_t> values) {
  if (values.size() == 0) return;
  visit_platform(context, [&](auto on) { exclusive_scan(on, context, values); });
}

/// Waits for the stream.
template <class T>
std::remove_const_t<T> read_element(const Context& context, BufferView<T> view, int64_t index = 0) {
  std::remove_const_t<T> value{};
  copy(context.stream(), view.subview(index, 1), BufferView(&value, 1, cpu()));
  return value;
}

/// What a verdict holds until a kernel finds something.
inline constexpr uint64_t kNone = UINT64_MAX;

/// A struct of `uint64_t` fields, all `kNone`, for kernels to lower with `lower_to`.
template <class Verdict>
Buffer<Verdict> new_verdict(const Context& context) {
  auto verdict = Buffer<Verdict>::scalar(context);
  fill8_async(context.stream(), verdict, 0xff);
  return verdict;
}

// Integer atomics, whose results do not depend on the order of the threads.

SKERRY_HOST_DEVICE inline void lower_to(uint64_t* target, uint64_t value) {
#ifdef __CUDA_ARCH__
  if (value < *static_cast<volatile uint64_t*>(target)) {
    atomicMin(reinterpret_cast<unsigned long long*>(target), value);
  }
#else
  uint64_t seen = __atomic_load_n(target, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
#endif
}

/// Returns the old value.
SKERRY_HOST_DEVICE inline uint32_t add_to(uint32_t* target, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(target, value);
#else
  return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
#endif
}

/// Pieces of a loop whose body costs tens of nanoseconds.
inline constexpr int64_t kIndexGrain = 4096;

}  // namespace skerry
