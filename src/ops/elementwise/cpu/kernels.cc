// A loop for each op and each wide type that has it.
#include <bit>

#include "ops/elementwise/cpu/complex_quotient.h"
#include "ops/elementwise/cpu/halves.h"
#include "ops/elementwise/functions.h"
#include "ops/iterator/cpu/loops.h"
#include "simd/arrays.h"

namespace skerry::dense {
namespace {

using detail::cpu_map_kernel;
using detail::MapKernel;

/// The kernel of `Functor` for `op`, which is one of those listed.
template <template <class> class Functor, class Signature, auto... kOps>
struct Among;

template <template <class> class Functor, class Out, class... In, auto kOp, auto... kOthers>
struct Among<Functor, Out(In...), kOp, kOthers...> {
  static MapKernel pick(decltype(kOp) op) {
    if constexpr (sizeof...(kOthers) > 0) {
      if (op != kOp) return Among<Functor, Out(In...), kOthers...>::pick(op);
    }
    return direct_map_kernel<Functor<Fixed<kOp>>, Out, In...>();
  }
};

template <class T, void (*kEach)(const T*, T*, int64_t)>
MapKernel array_kernel() {
  return {.dtypes = {kElementType<T>, kElementType<T>},
          .loop = [](const void* /*function*/, std::byte* const* operands, int64_t count) {
            kEach(reinterpret_cast<const T*>(operands[1]), reinterpret_cast<T*>(operands[0]),
                  count);
          }};
}

/// `Choose` for complex numbers, between which the compiler would branch.
struct ChooseBits {
  template <class T>
  Complex<T> operator()(uint8_t condition, Complex<T> a, Complex<T> b) const {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    const Bits mask = -Bits{condition != 0};
    const auto blend = [mask](T first, T second) {
      return std::bit_cast<T>((std::bit_cast<Bits>(first) & mask) |
                              (std::bit_cast<Bits>(second) & ~mask));
    };
    return {blend(a.re, b.re), blend(a.im, b.im)};
  }
};

}  // namespace

MapKernel kernel_for(OnCpu /*on*/, BinaryOp op, DType dtype) {
  return visit_wide(dtype, [&]<class T>() {
    using enum BinaryOp;
    if constexpr (kIsComplex<T>) {
      if (op == kDivide) return quotient_kernel(dtype);
      return Among<Binary, T(T, T), kAdd, kSubtract, kMultiply>::pick(op);
    } else if constexpr (std::is_integral_v<T>) {
      return Among<Binary, T(T, T), kAdd, kSubtract, kMultiply, kMaximum, kMinimum>::pick(op);
    } else {
      return Among<Binary, T(T, T), kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum>::pick(
          op);
    }
  });
}

MapKernel kernel_for(OnCpu /*on*/, Comparison op, DType dtype) {
  return visit_wide(dtype, [&]<class T>() {
    using enum Comparison;
    if constexpr (kIsComplex<T>) {
      return Among<Compare, bool(T, T), kEqual, kNotEqual>::pick(op);
    } else {
      return Among<Compare, bool(T, T), kEqual, kNotEqual, kLess, kLessEqual, kGreater,
                   kGreaterEqual>::pick(op);
    }
  });
}

MapKernel kernel_for(OnCpu /*on*/, UnaryOp op, DType dtype) {
  if (is_half(dtype)) return half_kernel(op, dtype);
  return visit_wide(dtype, [&]<class T>() {
    using enum UnaryOp;
    if constexpr (kIsComplex<T>) {
      if (op == kAbs) return cpu_map_kernel<Real<T>, T>(Magnitude());
      if (op == kNegative) return Among<Unary, T(T), kNegative>::pick(op);
      MapKernel kernel = cpu_map_kernel<T, T>(Unary<UnaryOp>{op});
      kernel.is_costly = true;
      return kernel;
    } else if constexpr (std::is_integral_v<T>) {
      return Among<Unary, T(T), kNegative, kAbs>::pick(op);
    } else {
      if (op == kExp) return array_kernel<T, simd::exp_each>();
      if (op == kLog) return array_kernel<T, simd::log_each>();
      if constexpr (std::is_same_v<T, double>) {
        if (op == kSqrt) return array_kernel<T, simd::sqrt_each>();
      }
      return Among<Unary, T(T), kNegative, kAbs, kSqrt>::pick(op);
    }
  });
}

MapKernel kernel_for(OnCpu /*on*/, Predicate op, DType dtype) {
  return visit_among<float, double, Complex<float>, Complex<double>>(
      wide_dtype(dtype), [&]<class T>() {
        using enum Predicate;
        return Among<Classify, bool(T), kIsNan, kIsInf, kIsFinite>::pick(op);
      });
}

MapKernel where_kernel(OnCpu /*on*/, DType dtype) {
  return visit_wide(dtype, []<class T>() {
    if constexpr (kIsComplex<T>) {
      MapKernel kernel = vector_map_kernel<T, uint8_t, T, T>(ChooseBits());
      kernel.strided_loop = strided_loop<ChooseBits, T, uint8_t, T, T>;
      return kernel;
    } else {
      return cpu_map_kernel<T, uint8_t, T, T>(Choose());
    }
  });
}

}  // namespace skerry::dense
