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

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// All are for vectors of float or double.

#if HWY_TARGET == HWY_AVX3
/// Taylor's series of exp(r) from the term of `kPower` on, over r^kPower. It is for |r| < 0.35.
template <int kPower, class V>
HWY_INLINE V exp_series(V r) {
  using T = hn::TFromV<V>;
  double factorial = 1;
  for (int k = 2; k <= kPower; ++k) factorial *= k;
  const V coefficient = hn::Set(hn::DFromV<V>(), static_cast<T>(1 / factorial));
  if constexpr (kPower == (sizeof(T) == 4 ? 7 : 13)) {
    return coefficient;
  } else {
    return hn::MulAdd(exp_series<kPower + 1>(r), r, coefficient);
  }
}

/// exp(x) = 2^n exp(x - n ln 2). AVX-512 scales in one instruction, which also overflows,
/// underflows and keeps a NaN, as do its `Min` and `Max` with the NaN second.
template <class T>
HWY_INLINE hn::Vec512<T> exp_by_scaling(hn::Vec512<T> given) {
  const hn::Full512<T> d;
  // The first part of ln 2 has so few bits that its product with n is exact.
  constexpr double kLn2High = 0x1.62ep-1;
  constexpr double kLn2Low = 0x1.0bfbe8e7bcd5ep-15;
  const auto x = hn::Min(hn::Set(d, 1100), hn::Max(hn::Set(d, -1100), given));
  const auto n = hn::Round(hn::Mul(x, hn::Set(d, std::numbers::log2e_v<T>)));
  const auto r =
      hn::NegMulAdd(n, hn::Set(d, T(kLn2Low)), hn::NegMulAdd(n, hn::Set(d, T(kLn2High)), x));
  if constexpr (sizeof(T) == 4) {
    return {_mm512_scalef_ps(exp_series<0>(r).raw, n.raw)};
  } else {
    return {_mm512_scalef_pd(exp_series<0>(r).raw, n.raw)};
  }
}
#endif

template <class V>
HWY_INLINE V exp(V x) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(V) == 64) return exp_by_scaling(x);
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
  const hn::DFromV<V> d;
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  const V zero = hn::Zero(d);
  const V infinity = hn::Set(d, Limits::infinity());
  const V positive = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(d, x));
  const V other =
      hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), hn::Set(d, Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, zero), positive, other);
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
