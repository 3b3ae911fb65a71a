// Element types.
#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/base/half.h"

namespace skerry {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

/// Bytes per element.
SKERRY_API int64_t itemsize(DType dtype);

/// The array API standard's name, such as "float32".
SKERRY_API std::string_view name_of(DType dtype);

/// The dtype whose elements are `T`.
template <class T>
constexpr DType dtype_of() {
  using Element = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Element, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<Element, uint8_t>) {
    return DType::kUInt8;
  } else if constexpr (std::is_same_v<Element, int8_t>) {
    return DType::kInt8;
  } else if constexpr (std::is_same_v<Element, int16_t>) {
    return DType::kInt16;
  } else if constexpr (std::is_same_v<Element, int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<Element, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<Element, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<Element, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<Element, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<Element, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<Element, std::complex<float>>) {
    return DType::kComplex64;
  } else {
    static_assert(std::is_same_v<Element, std::complex<double>>, "no dtype holds this type");
    return DType::kComplex128;
  }
}

}  // namespace skerry
