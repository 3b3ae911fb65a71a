// The C++ types of the dense kernels' elements, and the conversions among them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/iterator/complex.h"
#include "skerry/base/dtype.h"
#include "skerry/iterator/walk.h"

namespace skerry::dense {

using detail::kElementType;
using detail::Wide;

constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

/// The dtype of `Wide`.
constexpr DType wide_dtype(DType dtype) { return is_half(dtype) ? DType::kFloat32 : dtype; }

/// Calls `visitor.operator()<T>()` with the type that has `dtype`, which must be among them.
template <class First, class... Rest, class Visitor>
auto visit_among(DType dtype, const Visitor& visitor) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != kElementType<First>) return visit_among<Rest...>(dtype, visitor);
  }
  return visitor.template operator()<First>();
}

/// With the type in which `dtype` is computed, so that halves add no instances.
template <class Visitor>
auto visit_wide(DType dtype, const Visitor& visitor) {
  return visit_among<float, double, int64_t, int32_t, int16_t, int8_t, uint8_t, bool,
                     Complex<float>, Complex<double>>(wide_dtype(dtype), visitor);
}

/// With the type in which `dtype` is stored.
template <class Visitor>
auto visit_stored(DType dtype, const Visitor& visitor) {
  return is_half(dtype) ? visit_among<Float16, BFloat16>(dtype, visitor)
                        : visit_wide(dtype, visitor);
}

/// Between wide types, by the rules in skerry/dense/copy.h.
template <class To, class From>
SKERRY_HOST_DEVICE To convert(From x) {
  if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return x.template as<Real<To>>();
  } else if constexpr (kIsComplex<From>) {
    return std::is_same_v<To, bool> ? To(x.re != 0 || x.im != 0) : convert<To>(x.re);
  } else if constexpr (kIsComplex<To>) {
    return {static_cast<Real<To>>(x), 0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    if (std::fabs(x) < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(x));
    if (std::isnan(x)) return 0;
    return static_cast<To>(x > 0 ? INT64_MAX : INT64_MIN);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

/// The type in which sums and products of `T` wrap, as unsigned integers do, and never overflow.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

/// NaN if either is. Two selections in a row vectorise, where one with two tests may not.
template <class T>
SKERRY_HOST_DEVICE T larger_of(T a, T b) {
  const T larger = a > b ? a : b;
  return a != a ? a : larger;  // NOLINT(misc-redundant-expression)
}

template <class T>
SKERRY_HOST_DEVICE T smaller_of(T a, T b) {
  const T smaller = a < b ? a : b;
  return a != a ? a : smaller;  // NOLINT(misc-redundant-expression)
}

/// A value known at compile time, for a functor that can also take it at run time.
template <auto kValue>
struct Fixed {
  SKERRY_HOST_DEVICE constexpr operator decltype(kValue)() const { return kValue; }
};

}  // namespace skerry::dense
