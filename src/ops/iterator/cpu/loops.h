// More forms of the iterator's loops, for the ops whose speed is worth the further code.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/iterator/complex.h"
#include "simd/targets.h"
#include "skerry/iterator/map_kernel.h"
#include "skerry/iterator/reduce_kernel.h"

namespace skerry::dense {

#ifdef __x86_64__
template <auto kLoop, class... Args>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"),
  gnu::flatten]] void with_avx512(Args... args) {
  kLoop(args...);
}

template <auto kLoop, class... Args>
[[gnu::target("avx2"), gnu::flatten]] void with_unfused_avx2(Args... args) {
  kLoop(args...);
}
#endif

/// As `detail::vectorised`, and for complex numbers too. They go without FMA, since GCC fuses their
/// products in a loop's body and not in its tail, whatever it is told.
template <auto kLoop, class Element>
auto in_vectors() -> decltype(kLoop) {
#ifdef __x86_64__
  if constexpr (kIsComplex<Element>) {
    if (detail::uses_avx2()) return with_unfused_avx2<kLoop>;
  }
#endif
  return detail::vectorised<kLoop, Element>();
}

/// `detail::cpu_map_kernel`, with that.
template <class Out, class... In, class Function>
detail::MapKernel vector_map_kernel(const Function& function) {
  return {.dtypes = {detail::kElementType<Out>, detail::kElementType<In>...},
          .function = detail::erase_function(function),
          .loop = in_vectors<&detail::map_loop<Function, Out, In...>, Out>()};
}

/// As `detail::vectorised`, and with AVX-512 too. It is for loops that need its masks, or its
/// instructions for int64.
template <auto kLoop, class Element>
auto widest() -> decltype(kLoop) {
#ifdef __x86_64__
  if (current_simd_target() == SimdTarget::kAvx512) return with_avx512<kLoop>;
#endif
  return detail::vectorised<kLoop, Element>();
}

/// A `MapKernel::uniform_loop`, for a function without members.
template <class Function, class Out, class In>
void uniform_loop(std::byte* const* operands, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<Out*>(operands[0]);
  const auto* a = reinterpret_cast<const In*>(operands[1]);
  const auto* b = reinterpret_cast<const In*>(operands[2]);
  if (steps[2] == 0) {
    detail::map_arrays([second = *b](In first) { return Function()(first, second); }, count, out,
                       a);
  } else {
    detail::map_arrays([first = *a](In second) { return Function()(first, second); }, count, out,
                       b);
  }
}

template <class T>
struct Strided {
  T operator[](int64_t i) const { return *reinterpret_cast<const T*>(data + i * step); }

  const std::byte* data;
  int64_t step;
};

/// A `MapKernel::strided_loop`, for a function without members.
template <class Function, class Out, class... In>
void strided_loop(std::byte* const* operands, const int64_t* steps, int64_t count) {
  const auto map = [count, out = reinterpret_cast<Out*>(operands[0])](Strided<In>... in) {
    constexpr int64_t kRun = 8;
    int64_t i = 0;
    for (; i + kRun <= count; i += kRun) {
      (detail::prefetch(in.data + i * in.step, detail::kPrefetchBytes, 128), ...);
#pragma omp simd
      for (int64_t k = 0; k < kRun; ++k) out[i + k] = static_cast<Out>(Function()(in[i + k]...));
    }
#pragma GCC unroll 1
    for (; i < count; ++i) out[i] = static_cast<Out>(Function()(in[i]...));
  };
  [&]<size_t... kInput>(std::index_sequence<kInput...>) {
    map(Strided<In>{operands[kInput + 1], steps[kInput + 1]}...);
  }(std::index_sequence_for<In...>());
}

/// A `ReduceKernel::fold_strided`, for a reducer whose terms and sums need none of its members.
template <class Reducer, class In>
void fold_strided(void* memory, detail::Lines lines, int64_t step) {
  using Loops = detail::ReduceLoops<Reducer, In>;
  constexpr int64_t kChains = 8;
  const Reducer reducer{};
  for (int64_t line = 0; line < lines.height; ++line) {
    const Strided<In> x{lines.data + line * lines.pitch, step};
    typename Loops::State chains[kChains];
    std::fill_n(chains, kChains, reducer.identity());
    int64_t i = 0;
    for (; i + kChains <= lines.width; i += kChains) {
      detail::prefetch(x.data + i * step, detail::kPrefetchBytes, 128);
      for (int64_t k = 0; k < kChains; ++k)
        chains[k] = reducer.combine(chains[k], reducer.term(x[i + k]));
    }
    Loops::template fold_halves<kChains / 2>(reducer, chains);
    for (; i < lines.width; ++i) chains[0] = reducer.combine(chains[0], reducer.term(x[i]));
    auto& state = static_cast<typename Loops::State*>(memory)[line];
    state = reducer.combine(state, chains[0]);
  }
}

/// `vector_map_kernel` with the two direct loops where they pay. Elements under 4 bytes are better
/// gathered and then taken as vectors, though that reads one stream of memory at a time.
template <class Function, class Out, class In, class... Others>
detail::MapKernel direct_map_kernel() {
  detail::MapKernel kernel = vector_map_kernel<Out, In, Others...>(Function());
  if constexpr (sizeof(In) >= 4) {
    kernel.strided_loop = detail::vectorised<&strided_loop<Function, Out, In, Others...>, In>();
  }
  if constexpr (!std::is_same_v<Out, bool> && sizeof...(Others) == 1) {
    kernel.uniform_loop = in_vectors<&uniform_loop<Function, Out, In>, Out>();
  }
  return kernel;
}

}  // namespace skerry::dense
