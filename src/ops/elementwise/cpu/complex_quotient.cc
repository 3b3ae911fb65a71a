#include "ops/elementwise/cpu/complex_quotient.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/iterator/complex.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/cpu/complex_quotient.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;
constexpr int64_t kNumbers = hn::MaxLanes(Doubles());

struct Parts {
  hn::Vec<Doubles> re;
  hn::Vec<Doubles> im;
};

template <class T>
HWY_INLINE Parts load_parts(const Complex<T>* from) {
  const hn::Rebind<T, Doubles> d;
  auto re = hn::Zero(d);
  auto im = hn::Zero(d);
  hn::LoadInterleaved2(d, &from->re, re, im);
  if constexpr (std::is_same_v<T, float>) {
    return {hn::PromoteTo(Doubles(), re), hn::PromoteTo(Doubles(), im)};
  } else {
    return {re, im};
  }
}

template <class T>
HWY_INLINE void store_parts(Parts z, Complex<T>* to) {
  const hn::Rebind<T, Doubles> d;
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreInterleaved2(hn::DemoteTo(d, z.re), hn::DemoteTo(d, z.im), d, &to->re);
  } else {
    hn::StoreInterleaved2(z.re, z.im, d, &to->re);
  }
}

// These two are not finite where `complex_divide` has more to do.

/// Smith's terms, times the divisor's larger part, which keeps the signs of zeros. Products of
/// float32 are exact in float64.
HWY_INLINE Parts float32_quotient(Parts a, Parts b) {
  const auto larger = hn::IfThenElse(hn::Lt(hn::Abs(b.re), hn::Abs(b.im)), b.im, b.re);
  const auto sign = hn::And(larger, hn::SignBit(Doubles()));
  const auto re = hn::Xor(b.re, sign);
  const auto im = hn::Xor(b.im, sign);
  const auto scale =
      hn::Div(hn::Or(hn::Set(Doubles(), 1), sign), hn::MulAdd(re, re, hn::Mul(im, im)));
  return {hn::Mul(hn::MulAdd(a.re, re, hn::Mul(a.im, im)), scale),
          hn::Mul(hn::NegMulAdd(a.re, im, hn::Mul(a.im, re)), scale)};
}

HWY_INLINE Parts float64_quotient(Parts a, Parts b) {
  const Doubles d;
  const auto turns = hn::Lt(hn::Abs(b.re), hn::Abs(b.im));
  const Parts top{hn::IfThenElse(turns, a.im, a.re), hn::IfThenElse(turns, hn::Neg(a.re), a.im)};
  const Parts bottom{hn::IfThenElse(turns, b.im, b.re), hn::IfThenElse(turns, hn::Neg(b.re), b.im)};
  const auto above = hn::Add(hn::Abs(a.re), hn::Abs(a.im));
  const auto below = hn::Abs(bottom.re);
  const auto least = hn::Set(d, 0x1p-900);
  const auto is_in_range =
      hn::And(hn::Or(hn::Eq(above, hn::Zero(d)), hn::Gt(above, least)),
              hn::And(hn::Gt(below, least), hn::Lt(below, hn::Set(d, 0x1p1000))));
  const auto ratio = hn::Div(bottom.im, bottom.re);
  const auto divisor =
      hn::IfThenElse(is_in_range, hn::Add(bottom.re, hn::Mul(bottom.im, ratio)), hn::NaN(d));
  return {hn::Div(hn::Add(top.re, hn::Mul(top.im, ratio)), divisor),
          hn::Div(hn::Sub(top.im, hn::Mul(top.re, ratio)), divisor)};
}

/// Takes each finite one of `plain` as it is, so that no result depends on its neighbours.
template <class T>
HWY_NOINLINE void mend(const Complex<double>* plain, const Complex<T>* a, const Complex<T>* b,
                       Complex<T>* out) {
  for (int64_t i = 0; i < kNumbers; ++i) {
    Complex<double> z = plain[i];
    if (!std::isfinite(std::fabs(z.re) + std::fabs(z.im)))
      z = complex_divide(a[i].template as<double>(), b[i].template as<double>());
    out[i] = z.as<T>();
  }
}

template <class T>
HWY_INLINE void divide_vector(const Complex<T>* a, const Complex<T>* b, Complex<T>* out) {
  const Parts z = std::is_same_v<T, float> ? float32_quotient(load_parts(a), load_parts(b))
                                           : float64_quotient(load_parts(a), load_parts(b));
  const auto size = hn::Add(hn::Abs(z.re), hn::Abs(z.im));
  // Some of Highway's targets narrow what is too large to the largest number, and not to infinity.
  const auto limit = hn::Set(Doubles(), std::numeric_limits<T>::max());
  if (hn::AllTrue(Doubles(), hn::Le(size, limit))) return store_parts(z, out);
  Complex<double> plain[kNumbers];
  store_parts(z, plain);
  mend(plain, a, b, out);
}

template <class T>
void quotient_loop(const void* /*function*/, std::byte* const* operands, int64_t count) {
  auto* out = reinterpret_cast<Complex<T>*>(operands[0]);
  const auto* a = reinterpret_cast<const Complex<T>*>(operands[1]);
  const auto* b = reinterpret_cast<const Complex<T>*>(operands[2]);
  int64_t i = 0;
  for (; i + kNumbers <= count; i += kNumbers) divide_vector(a + i, b + i, out + i);
  if (i == count) return;
  Complex<T> padded[2][kNumbers];
  for (int64_t k = 0; k < kNumbers; ++k) {
    padded[0][k] = a[std::min(i + k, count - 1)];
    padded[1][k] = b[std::min(i + k, count - 1)];
  }
  divide_vector(padded[0], padded[1], padded[0]);
  std::copy_n(padded[0], count - i, out + i);
}

}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {

detail::MapKernel quotient_kernel(DType dtype) {
  return {.dtypes = {dtype, dtype, dtype},
          .loop = dtype == DType::kComplex64 ? SKERRY_SIMD_DISPATCH(quotient_loop<float>)
                                             : SKERRY_SIMD_DISPATCH(quotient_loop<double>)};
}

}  // namespace skerry::dense
#endif
