// The dtype of an op on mixed operands, by PyTorch's rules.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "skerry/base/api.h"
#include "skerry/base/dtype.h"
#include "skerry/dense/operand.h"

namespace skerry {

/// From low to high.
enum class DTypeKind : uint8_t { kBool, kInteger, kFloat, kComplex };

constexpr DTypeKind kind_of(DType dtype) {
  if (dtype >= DType::kComplex64) return DTypeKind::kComplex;
  if (dtype >= DType::kFloat16) return DTypeKind::kFloat;
  return dtype == DType::kBool ? DTypeKind::kBool : DTypeKind::kInteger;
}

/// Whether an op may store a `from` in a `to`, whose kind must be no lower.
constexpr bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

/// The dtype of a complex dtype's parts. Any other is its own.
constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

/// The common dtype of two tensors with axes.
SKERRY_API DType promote_types(DType a, DType b);

/// Tensors with axes outrank those without, which outrank numbers. A lower rank counts only if its
/// kind is higher, and values never count.
SKERRY_API DType result_type(std::span<const Operand> operands);

inline DType result_type(std::initializer_list<Operand> operands) {
  return result_type(std::span(operands.begin(), operands.size()));
}

}  // namespace skerry
