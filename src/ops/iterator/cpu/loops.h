// More forms of the iterator's loops, for the ops whose speed is worth the further code.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "simd/targets.h"
#include "skerry/iterator/map_kernel.h"

namespace skerry::dense {

#ifdef __x86_64__
template <auto kLoop, class... Args>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"),
  gnu::flatten]] void with_avx512(Args... args) {
  kLoop(args...);
}
#endif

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
void uniform_loop(std::byte* const* operands, const int64_t* /*steps*/, int64_t count) {
  const In second = *reinterpret_cast<const In*>(operands[2]);
  detail::map_arrays([second](In first) { return Function()(first, second); }, count,
                     reinterpret_cast<Out*>(operands[0]), reinterpret_cast<const In*>(operands[1]));
}

template <class T>
struct Strided {
  T operator[](int64_t i) const { return *reinterpret_cast<const T*>(data + i * step); }

  template <int64_t kCount>
  std::array<T, kCount> gather(int64_t first) const {
    detail::prefetch(data + first * step, detail::kPrefetchBytes, 1);
    std::array<T, kCount> run;
    for (int64_t i = 0; i < kCount; ++i) run[i] = (*this)[first + i];
    return run;
  }

  const std::byte* data;
  int64_t step;
};

/// A `MapKernel::strided_loop`, for a function without members.
template <class Function, class Out, class... In>
void strided_loop(std::byte* const* operands, const int64_t* steps, int64_t count) {
  constexpr int64_t kRun = 4;
  const auto map = [count, out = reinterpret_cast<Out*>(operands[0])](Strided<In>... in) {
    int64_t i = 0;
    for (; i + kRun <= count; i += kRun) {
      detail::map_arrays(Function(), kRun, out + i, in.template gather<kRun>(i).data()...);
    }
#pragma GCC unroll 1
    for (; i < count; ++i) out[i] = static_cast<Out>(Function()(in[i]...));
  };
  [&]<size_t... kInput>(std::index_sequence<kInput...>) {
    map(Strided<In>{operands[kInput + 1], steps[kInput + 1]}...);
  }(std::index_sequence_for<In...>());
}

/// `detail::cpu_map_kernel` with those two loops where they pay. Elements under 8 bytes are better
/// gathered and then taken as vectors.
template <class Function, class Out, class In, class... Others>
detail::MapKernel direct_map_kernel() {
  detail::MapKernel kernel = detail::cpu_map_kernel<Out, In, Others...>(Function());
  if constexpr (std::is_arithmetic_v<In> && sizeof(In) == 8) {
    kernel.strided_loop = strided_loop<Function, Out, In, Others...>;
  }
  if constexpr (std::is_arithmetic_v<Out> && sizeof(Out) >= 4 && sizeof...(Others) == 1) {
    kernel.uniform_loop = detail::vectorised<&uniform_loop<Function, Out, In>, Out>();
  }
  return kernel;
}

}  // namespace skerry::dense
