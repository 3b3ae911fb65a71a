// The reducers of the norms with a finite ord. Each takes one pass, and none overflows or
// underflows on the way to a result that does not.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/iterator/elements.h"
#include "ops/platform.h"
#include "skerry/dense/promotion.h"
#include "skerry/iterator/reduce_kernel.h"

namespace skerry::dense {

/// For a finite `ord`, and a floating-point or complex dtype.
detail::ReduceKernel norm_kernel(OnCpu, double ord, DType dtype);
detail::ReduceKernel norm_kernel(OnCuda, double ord, DType dtype);

template <class Visitor>
auto visit_wide_float(DType dtype, const Visitor& visitor) {
  return visit_among<float, double, Complex<float>, Complex<double>>(wide_dtype(dtype), visitor);
}

/// Whether `PowerSum` can take the norm.
inline bool is_plain_power(double ord, DType dtype) {
  return ord == 0 || ord == 1 || ((ord == 2 || ord == 3) && real_dtype(dtype) != DType::kFloat64);
}

/// Ords 0 to 3 as plain sums in float64, whose range holds the cube of any float32 and which counts
/// exactly. `Ord` is `int` or `Fixed`.
template <class T, class Ord>
struct PowerSum {
  SKERRY_HOST_DEVICE double identity() const { return 0; }

  SKERRY_HOST_DEVICE double term(T x) const {
    if (ord == 0) return x == T{} ? 0 : 1;
    if (ord == 1) return magnitude(x);
    return ord == 2 ? squared_magnitude(x) : squared_magnitude(x) * magnitude(x);
  }

  SKERRY_HOST_DEVICE double combine(double a, double b) const { return a + b; }

  SKERRY_HOST_DEVICE Real<T> finish(double sum) const {
    if (ord < 2) return static_cast<Real<T>>(sum);
    return static_cast<Real<T>>(ord == 2 ? std::sqrt(sum) : std::cbrt(sum));
  }

  [[no_unique_address]] Ord ord;
};

/// Ord 2 in float64, by Blue's method: huge and tiny elements have scaled sums of their own.
struct SquareSums {
  struct State {
    double tiny;
    double middle;  ///< It also takes NaN.
    double huge;
  };

  // The middle's squares are normal, and 2^63 of them have a finite sum. So have the others'.
  static constexpr double kTinyBelow = 0x1p-500;
  static constexpr double kHugeAbove = 0x1p470;
  static constexpr double kScale = 0x1p600;

  /// Whether a plain sum of squares fits in the middle, and lost nothing of note to underflow.
  static bool is_middle_sum(double sum) { return sum >= 0x1p-900 && sum <= 0x1p940; }

  SKERRY_HOST_DEVICE State identity() const { return {}; }

  SKERRY_HOST_DEVICE State term(double x) const {
    const double size = std::fabs(x);
    const double tiny = (size < kTinyBelow ? size : 0) * kScale;
    const double huge = (size > kHugeAbove ? size : 0) / kScale;
    const double middle = ((size < kTinyBelow) | (size > kHugeAbove)) ? 0 : size;
    return {tiny * tiny, middle * middle, huge * huge};
  }

  SKERRY_HOST_DEVICE State term(Complex<double> z) const {
    return is_infinite(z) ? State{0, 0, HUGE_VAL} : combine(term(z.re), term(z.im));
  }

  SKERRY_HOST_DEVICE State combine(State a, State b) const {
    return {a.tiny + b.tiny, a.middle + b.middle, a.huge + b.huge};
  }

  SKERRY_HOST_DEVICE double finish(State sums) const {
    if (sums.huge > 0) return std::sqrt(sums.huge + sums.middle / kScale / kScale) * kScale;
    if (sums.tiny == 0) return std::sqrt(sums.middle);
    return std::hypot(std::sqrt(sums.middle), std::sqrt(sums.tiny) / kScale);
  }
};

/// Any ord but 0. Powers are taken relative to the magnitude that has the largest one so far.
template <class T>
struct ScaledPowerSum {
  struct State {
    double scale;
    double sum;  ///< Of (|x| / scale)^ord.
  };

  SKERRY_HOST_DEVICE State identity() const { return {ord > 0 ? 0 : HUGE_VAL, 0}; }
  SKERRY_HOST_DEVICE State term(T x) const { return {magnitude(x), 1}; }

  // Out of line, or every unrolled loop would have its own copies.
  [[gnu::noinline]] SKERRY_HOST_DEVICE State combine(State a, State b) const {
    if (std::isnan(a.scale) || std::isnan(b.scale)) return {a.scale + b.scale, 1};
    const State low = a.scale < b.scale ? a : b;
    const State high = a.scale < b.scale ? b : a;
    const double weight = power_of_ratio(low.scale, high.scale);
    if (ord > 0) return {high.scale, high.sum + low.sum * weight};
    return {low.scale, low.sum + high.sum * weight};
  }

  SKERRY_HOST_DEVICE Real<T> finish(State state) const {
    if (!(state.scale > 0 && state.scale < HUGE_VAL)) return static_cast<Real<T>>(state.scale);
    // For an ord near 0 the root alone may leave the range, so it is then taken in three factors.
    const bool splits = std::fabs(ord) < 0.125;
    const double root = std::pow(state.sum, 1 / (splits ? 3 * ord : ord));
    return static_cast<Real<T>>(splits ? state.scale * root * root * root : state.scale * root);
  }

  /// (low / high)^|ord|.
  SKERRY_HOST_DEVICE double power_of_ratio(double low, double high) const {
    if (low == high) return 1;
    if (low == 0 || high == HUGE_VAL) return 0;
    const double ratio = low / high;
    if (ratio >= DBL_MIN) return std::pow(ratio, std::fabs(ord));
    return std::exp((std::log(low) - std::log(high)) * std::fabs(ord));
  }

  double ord;
};

}  // namespace skerry::dense
