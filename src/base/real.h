// The real floating-point dtypes, and the types in which their sums are kept.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "base/visit_dtype.h"
#include "skerry/base/dtype.h"
#include "skerry/base/half.h"

namespace skerry {

template <class T>
using SumType = std::conditional_t<std::is_same_v<T, double>, double,
                                   std::conditional_t<std::is_integral_v<T>, int32_t, float>>;

inline DType sum_dtype(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

inline void check_real(std::string_view op, std::string_view argument, DType dtype) {
  check_dtype<float, double, Float16, BFloat16>(op, argument, dtype);
}

template <class Visitor>
decltype(auto) visit_real(DType dtype, Visitor&& visitor) {
  return visit_dtype<float, double, Float16, BFloat16>(dtype, visitor);
}

}  // namespace skerry
