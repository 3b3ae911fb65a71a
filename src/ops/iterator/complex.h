// Complex arithmetic for both platforms. nvcc cannot compile that of std::complex for a device.
#pragma once

#include <cmath>

#include "skerry/base/api.h"
#include "skerry/iterator/walk.h"

namespace skerry::dense {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re;
  T im;

  SKERRY_HOST_DEVICE Complex operator-() const { return {-re, -im}; }
  SKERRY_HOST_DEVICE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  SKERRY_HOST_DEVICE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  SKERRY_HOST_DEVICE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  SKERRY_HOST_DEVICE bool operator==(Complex z) const { return re == z.re && im == z.im; }

  template <class Other>
  SKERRY_HOST_DEVICE Complex<Other> as() const {
    return {static_cast<Other>(re), static_cast<Other>(im)};
  }
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;

template <class T>
struct PartOf {
  using Type = T;
};
template <class T>
struct PartOf<Complex<T>> {
  using Type = T;
};

/// The type of a complex type's parts. Any other is its own.
template <class T>
using Real = typename PartOf<T>::Type;

template <class T>
SKERRY_HOST_DEVICE bool is_infinite(Complex<T> z) {
  return (std::fabs(z.re) == T(HUGE_VAL)) | (std::fabs(z.im) == T(HUGE_VAL));
}

// A magnitude is infinite if either part is, even beside NaN. Only a float64's square can overflow.

SKERRY_HOST_DEVICE inline double squared_magnitude(double x) { return x * x; }

template <class T>
SKERRY_HOST_DEVICE double squared_magnitude(Complex<T> z) {
  return is_infinite(z) ? HUGE_VAL : squared_magnitude(z.re) + squared_magnitude(z.im);
}

SKERRY_HOST_DEVICE inline double magnitude(double x) { return std::fabs(x); }

SKERRY_HOST_DEVICE inline double magnitude(Complex<float> z) {
  return std::sqrt(squared_magnitude(z));
}

SKERRY_HOST_DEVICE inline double magnitude(Complex<double> z) {
  const double square = z.re * z.re + z.im * z.im;
  return square > 0x1p-900 && square < HUGE_VAL ? std::sqrt(square) : std::hypot(z.re, z.im);
}

/// An even power of two that moves `z` away from the ends of the range.
SKERRY_HOST_DEVICE inline double safe_scale(Complex<double> z) {
  const double larger = std::fmax(std::fabs(z.re), std::fabs(z.im));
  if (larger > 0x1p1020) return 0x1p-4;
  return larger < 0x1p-960 ? 0x1p120 : 1;
}

/// Smith's method, which never squares the divisor.
SKERRY_HOST_DEVICE inline Complex<double> complex_divide(Complex<double> a, Complex<double> b) {
  if (b.re == 0 && b.im == 0) return {a.re / std::fabs(b.re), a.im / std::fabs(b.re)};
  if (std::fabs(b.re) < std::fabs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  const double above = safe_scale(a);
  const double below = safe_scale(b);
  a = {a.re * above, a.im * above};
  const double ratio = b.im / b.re;
  const double divisor = b.re * below + b.im * below * ratio;
  return {(a.re + a.im * ratio) / divisor * (below / above),
          (a.im - a.re * ratio) / divisor * (below / above)};
}

SKERRY_HOST_DEVICE inline Complex<double> complex_sqrt(Complex<double> z) {
  if (std::isinf(z.im)) return {HUGE_VAL, z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const double scale = safe_scale(z);
  const double mean = (std::fabs(z.re * scale) + std::hypot(z.re * scale, z.im * scale)) / 2;
  const double larger = std::sqrt(mean) / std::sqrt(scale);
  const double smaller = z.im / (2 * larger);
  if (z.re >= 0) return {larger, smaller};
  return {std::fabs(smaller), std::copysign(larger, z.im)};
}

SKERRY_HOST_DEVICE inline Complex<double> complex_exp(Complex<double> z) {
  // In two factors where the whole would overflow, though its product with a sine may not.
  const bool splits = z.re > 700;
  const double first = std::exp(splits ? z.re / 2 : z.re);
  const double second = splits ? first : 1;
  if (z.im == 0) return {first * second, z.im};
  if (std::isinf(z.re) && !std::isfinite(z.im)) return {first, z.re < 0 ? 0 : NAN};
  return {first * std::cos(z.im) * second, first * std::sin(z.im) * second};
}

SKERRY_HOST_DEVICE inline Complex<double> complex_log(Complex<double> z) {
  const double angle = std::atan2(z.im, z.re);
  const double scale = safe_scale(z);
  const double radius = std::hypot(z.re * scale, z.im * scale);
  const bool is_near_one = radius > 0.75 && radius < 1.5;
  if (!is_near_one) return {std::log(radius) - std::log(scale), angle};
  // Near the unit circle, rounding the radius would lose the digits that matter.
  const double larger = std::fmax(std::fabs(z.re), std::fabs(z.im));
  const double smaller = std::fmin(std::fabs(z.re), std::fabs(z.im));
  return {std::log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2, angle};
}

}  // namespace skerry::dense

namespace skerry::detail {

template <>
inline constexpr DType kElementType<dense::Complex<float>> = DType::kComplex64;
template <>
inline constexpr DType kElementType<dense::Complex<double>> = DType::kComplex128;

}  // namespace skerry::detail
