// What the iterator's two kinds of kernel share.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "skerry/base/api.h"

// Two namespaces, so that the linker never takes a host compiler's instance for nvcc's.
#ifdef SKERRY_DEVICE_CODE
#define SKERRY_ITERATOR_NAMESPACE with_device_code
#else
#define SKERRY_ITERATOR_NAMESPACE host_only
#endif

// Tells the compiler that no iteration of the next loop reads what another wrote.
#if defined(__clang__)
#define SKERRY_INDEPENDENT_LOOP _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__CUDACC__)
#define SKERRY_INDEPENDENT_LOOP
#else
#define SKERRY_INDEPENDENT_LOOP _Pragma("GCC ivdep")
#endif

namespace skerry::detail {

template <class Function>
inline constexpr bool kIsStateless =
    std::is_empty_v<Function> && std::is_default_constructible_v<Function>;

/// A copy of `function` that queued work can hold, unless there is nothing to copy.
template <class Function>
std::shared_ptr<const void> erase_function(const Function& function) {
  if constexpr (kIsStateless<Function>) {
    return nullptr;
  } else {
    return std::make_shared<Function>(function);
  }
}

template <class Function>
Function restore_function(const void* erased) {
  if constexpr (kIsStateless<Function>) {
    return {};
  } else {
    return *static_cast<const Function*>(erased);
  }
}

/// How far a loop over a stream of memory prefetches ahead. The processor's own prefetcher keeps
/// too few loads in flight for a loop with much arithmetic, and stops at each page.
inline constexpr int64_t kPrefetchBytes = 4096;

/// Asks for `bytes` bytes that start `distance` past `data`. They need not exist. Always inline,
/// or GCC would drop the call as one without an effect.
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t distance, int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data) + distance;
  for (int64_t done = 0; done < bytes; done += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + done));
  }
}

/// Whether the SIMD target is AVX2 or better.
SKERRY_API bool uses_avx2();

#ifdef __x86_64__
template <auto kLoop, class... Args>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Args... args) {
  kLoop(args...);
}
#endif

/// `kLoop` as the compiler vectorises it for the current SIMD target. These loops wait for memory,
/// so AVX-512 would add only code. Elements that are structs, as complex numbers are, gain little.
template <auto kLoop, class Element>
auto vectorised() -> decltype(kLoop) {
#ifdef __x86_64__
  if constexpr (std::is_arithmetic_v<Element>) {
    if (uses_avx2()) return with_avx2<kLoop>;
  }
#endif
  return kLoop;
}

}  // namespace skerry::detail
