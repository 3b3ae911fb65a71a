// What a network computes element by element, as one source for both platforms.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/codes.h"
#include "skerry/base/api.h"
#include "skerry/base/half.h"

namespace skerry::rowwise {

enum class Function : uint8_t {
  kIdentity,
  kRelu,
  kLeakyRelu,  ///< The slope is `a`.
  kClamp,      ///< From `a` to `b`.
  kElu,        ///< `a` is alpha.
  kGelu,
  kGeluTanh,
  kSilu,
  kMish,
  kSigmoid,
  kTanh,
  kSoftplus,  ///< Linear past `a`.
  kHardswish,
  kAbs,
  kExp,
  kLog,
  kSqrt,
  kReciprocal,
  kPow,  ///< The exponent is `a`.

  // These have a second operand.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
};

SKERRY_HOST_DEVICE constexpr bool is_binary(Function function) {
  return function >= Function::kAdd;
}

/// Calls `visit.operator()<function>()`.
template <int kFirst = 0, class Visit>
SKERRY_HOST_DEVICE void visit_function(Function function, const Visit& visit) {
  if (static_cast<int>(function) == kFirst) {
    visit.template operator()<static_cast<Function>(kFirst)>();
  } else if constexpr (kFirst < static_cast<int>(Function::kMinimum)) {
    visit_function<kFirst + 1>(function, visit);
  }
}

// The float32 forms have no call and no branch, so that a compiler vectorises a loop over them.
namespace math {

/// Keeps a NaN.
template <class T>
SKERRY_HOST_DEVICE T clamp(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

/// exp(x) - 1 for |x| ≤ ln(2) / 2, by its series.
SKERRY_HOST_DEVICE inline float expm1_near_zero(float x) {
  const float tail = 1 / 24.0F + x * (1 / 120.0F + x * (1 / 720.0F + x * (1 / 5040.0F)));
  return x + x * x * (0.5F + x * (1 / 6.0F + x * tail));
}

SKERRY_HOST_DEVICE inline float exp(float x) {
  const float bounded = x > -105 ? (x < 89 ? x : 89) : -105;  // A NaN comes back in below.
  const float twos = nearest(bounded * 1.44269504F);
  const float rest = (bounded - twos * 0.693359375F) + twos * 2.12194440e-4F;
  // In two factors, so that the result may be subnormal or infinite.
  const auto whole = static_cast<int32_t>(twos);
  const auto first = detail::reuse_bits<float>((whole / 2 + 127) << 23);
  const auto second = detail::reuse_bits<float>((whole - whole / 2 + 127) << 23);
  return std::isnan(x) ? x : (1 + expm1_near_zero(rest)) * first * second;
}

SKERRY_HOST_DEVICE inline float expm1(float x) {
  return std::abs(x) < 0.34F ? expm1_near_zero(x) : exp(x) - 1;
}

/// The normal distribution function, within 4e-7. The fourth root of its tail is a minimax fit,
/// in an order that keeps the chain of operations short.
SKERRY_HOST_DEVICE inline float normal_cdf(float x) {
  const float t = std::abs(x);
  const float t2 = t * t;
  const float t4 = t2 * t2;
  const float low = (0.840896476F - 0.167736107F * t) + t2 * (-0.0501844291F + 4.61845416e-3F * t);
  const float high = (3.83049207e-3F - 5.57162526e-5F * t) +
                     t2 * (-3.00918603e-4F + 5.73676115e-5F * t) - 3.33338665e-6F * t4;
  const float root = t < 5.6F ? low + t4 * high : 0;
  const float tail = (root * root) * (root * root);
  return x < 0 ? tail : 1 - tail;
}

SKERRY_HOST_DEVICE inline double exp(double x) { return std::exp(x); }
SKERRY_HOST_DEVICE inline double expm1(double x) { return std::expm1(x); }
SKERRY_HOST_DEVICE inline double normal_cdf(double x) {
  return 0.5 * std::erfc(-0.70710678118654752 * x);
}

template <class T>
SKERRY_HOST_DEVICE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

}  // namespace math

/// `y` is the second operand, and `a` and `b` are the function's parameters.
template <Function kFunction, class T>
SKERRY_HOST_DEVICE T evaluate(T x, T y, T a, T b) {
  using enum Function;
  switch (kFunction) {
    case kIdentity:
      return x;
    case kRelu:
      return x < 0 ? 0 : x;
    case kLeakyRelu:
      return x < 0 ? x * a : x;
    case kClamp:
      return math::clamp(x, a, b);
    case kElu:
      return x < 0 ? a * math::expm1(x) : x;
    case kGelu:
      return x * math::normal_cdf(x);
    case kGeluTanh:
      return x * math::sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x));
    case kSilu:
      return x * math::sigmoid(x);
    case kMish: {
      const T grown = math::exp(x > 20 ? T(20) : x);
      return x * (grown * (grown + 2) / (grown * (grown + 2) + 2));
    }
    case kSigmoid:
      return math::sigmoid(x);
    case kTanh: {
      const T less = math::expm1(-2 * std::abs(x));
      return std::copysign(less / (less + 2), x);
    }
    case kSoftplus:
      return x > a ? x : std::log1p(math::exp(x));
    case kHardswish:
      return x * math::clamp<T>(x + 3, 0, 6) / 6;
    case kAbs:
      return std::abs(x);
    case kExp:
      return math::exp(x);
    case kLog:
      return std::log(x);
    case kSqrt:
      return std::sqrt(x);
    case kReciprocal:
      return 1 / x;
    case kPow:
      return std::pow(x, a);
    case kAdd:
      return x + y;
    case kSubtract:
      return x - y;
    case kMultiply:
      return x * y;
    case kDivide:
      return x / y;
    case kMaximum:
      return ((x > y) | std::isnan(x)) ? x : y;
    case kMinimum:
      return ((x < y) | std::isnan(x)) ? x : y;
  }
  return x;
}

/// What is computed over each run of `group` neighbouring channels.
enum class Grouped : uint8_t {
  // These give one channel for a run.
  kSum,
  kMax,
  kMin,
  kNorm,

  kSoftmax,
  kLogSoftmax,
  kLayerNorm,  ///< Without a weight or a bias. `a` is epsilon.
};

SKERRY_HOST_DEVICE constexpr bool is_reduction(Grouped grouped) {
  return grouped <= Grouped::kNorm;
}

}  // namespace skerry::rowwise
