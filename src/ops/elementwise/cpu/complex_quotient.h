// `complex_divide` in vectors: without its branches, and then with them for the few that need it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "ops/iterator/complex.h"
#include "skerry/iterator/loops.h"

namespace skerry::dense {

// These two are not finite where `complex_divide` has more to do.

/// Smith's terms, times the divisor's larger part, which keeps the signs of zeros. Products of
/// float32 are exact in float64.
inline Complex<float> plain_quotient(Complex<float> a, Complex<float> b) {
  const double sign = std::copysign(1.0F, std::fabs(b.re) < std::fabs(b.im) ? b.im : b.re);
  const double re = sign * b.re;
  const double im = sign * b.im;
  const double scale = sign / (re * re + im * im);
  return {static_cast<float>((a.re * re + a.im * im) * scale),
          static_cast<float>((a.im * re - a.re * im) * scale)};
}

inline Complex<double> plain_quotient(Complex<double> a, Complex<double> b) {
  const bool turns = std::fabs(b.re) < std::fabs(b.im);
  const Complex<double> top{turns ? a.im : a.re, turns ? -a.re : a.im};
  const Complex<double> bottom{turns ? b.im : b.re, turns ? -b.re : b.im};
  const double size = std::fabs(a.re) + std::fabs(a.im);
  const bool is_in_range = ((size == 0) | (size > 0x1p-900)) & (std::fabs(bottom.re) > 0x1p-900) &
                           (std::fabs(bottom.re) < 0x1p1000);
  const double ratio = bottom.im / bottom.re;
  const double divisor = bottom.re + bottom.im * ratio + (is_in_range ? 0 : NAN);
  return {(top.re + top.im * ratio) / divisor, (top.im - top.re * ratio) / divisor};
}

template <class T>
void quotient_loop(const void* /*function*/, std::byte* const* operands, int64_t count) {
  constexpr int64_t kBlock = 128;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t size = std::min(kBlock, count - done);
    const auto* a = reinterpret_cast<const Complex<T>*>(operands[1]) + done;
    const auto* b = reinterpret_cast<const Complex<T>*>(operands[2]) + done;
    Complex<T> quotients[kBlock];  // The output may be an input.
    const auto is_finite = [](Complex<T> z) {
      return std::fabs(z.re) + std::fabs(z.im) < T(HUGE_VAL);
    };
    int doubts = 0;
    for (int64_t i = 0; i < size; ++i) {
      const Complex<T> z = plain_quotient({a[i].re, a[i].im}, Complex<T>{b[i].re, b[i].im});
      quotients[i].re = z.re;
      quotients[i].im = z.im;
      doubts |= is_finite(z) ? 0 : 1;
    }
    for (int64_t i = 0; doubts != 0 && i < size; ++i) {
      if (is_finite(quotients[i])) continue;
      quotients[i] =
          complex_divide(a[i].template as<double>(), b[i].template as<double>()).template as<T>();
    }
    std::copy_n(quotients, size, reinterpret_cast<Complex<T>*>(operands[0]) + done);
  }
}

}  // namespace skerry::dense
