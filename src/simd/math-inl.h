// Vector functions that treat NaN, infinity and the edges of the range as <cmath> does. Highway's
// are defined only for ordinary arguments.
#if defined(SKERRY_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_MATH_INL_H
#undef SKERRY_SIMD_MATH_INL_H
#else
#define SKERRY_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>
#include <limits>
#include <numbers>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// All are for vectors of float or double.

#if HWY_TARGET == HWY_AVX3
#include "simd/avx512_math-inl.h"
#endif

template <class V>
HWY_INLINE V exp(V x) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(V) == 64) return exp_by_table(x);
#endif
  const hn::DFromV<V> d;
  using T = hn::TFromV<V>;
  // Just past where the result becomes 0 or infinite. Further out, Highway's exponent wraps.
  const V lowest = hn::Set(d, T(sizeof(T) == 4 ? -105 : -1001));
  const V highest = hn::Set(d, T(sizeof(T) == 4 ? 89 : 710));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, hn::Min(hn::Max(x, lowest), highest)));
}

template <class V>
HWY_INLINE V log(V x) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(V) == 64) return log_by_parts(x);
#endif
  const hn::DFromV<V> d;
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  const V zero = hn::Zero(d);
  const V infinity = hn::Set(d, Limits::infinity());
  const V positive = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(d, x));
  const V other =
      hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), hn::Set(d, Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, zero), positive, other);
}

template <class V>
HWY_INLINE V sqrt(V x) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<V, hn::Vec512<double>>) return sqrt_by_steps(x);
#endif
  return hn::Sqrt(x);
}

/// NaN if either is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

/// NaN if either is.
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
