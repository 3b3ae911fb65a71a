// What an elementwise op takes: a tensor or a number.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/base/dtype.h"
#include "skerry/tensor.h"

namespace skerry {

/// A number that has a kind but no width, as Python's numbers do.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value)
      : dtype_(std::same_as<T, bool> ? DType::kBool : DType::kInt64),
        integer_(static_cast<int64_t>(value)),
        value_(static_cast<double>(value)) {}

  template <std::floating_point T>
  Scalar(T value) : dtype_(DType::kFloat64), value_(static_cast<double>(value)) {}

  template <class T>
  Scalar(std::complex<T> value) : dtype_(DType::kComplex128), value_(value) {}

  /// bool, int64, float64 or complex128.
  DType dtype() const { return dtype_; }

  /// The exact value of a bool or an integer.
  int64_t integer() const { return integer_; }

  /// The value of any kind.
  std::complex<double> value() const { return value_; }

 private:
  DType dtype_;
  int64_t integer_ = 0;
  std::complex<double> value_;
};

/// An argument of an op. It refers to its tensor, so it is not for keeping.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}

  template <std::convertible_to<Scalar> Number>
  Operand(Number number) : scalar_(number) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  const Scalar& scalar() const { return scalar_; }
  DType dtype() const { return tensor_ != nullptr ? tensor_->dtype() : scalar_.dtype(); }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = false;
};

/// The value of a tensor with one element. Waits for the tensor's stream.
SKERRY_API Scalar item(const Tensor& tensor);

}  // namespace skerry
