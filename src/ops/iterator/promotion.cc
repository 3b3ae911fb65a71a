#include "skerry/dense/promotion.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace skerry {
namespace {

/// The dtype that a number has on its own.
DType default_dtype(DType held) {
  if (held == DType::kFloat64) return DType::kFloat32;
  return held == DType::kComplex128 ? DType::kComplex64 : held;
}

DType promote_ranks(DType higher, DType lower) {
  if (can_cast(lower, higher)) return higher;
  // A float keeps its precision when it becomes complex.
  return kind_of(higher) == DTypeKind::kFloat ? promote_types(higher, DType::kComplex64) : lower;
}

}  // namespace

DType promote_types(DType a, DType b) {
  using enum DType;
  const auto [low, high] = std::minmax(a, b);
  if (low == kUInt8 && high == kInt8) return kInt16;
  if (low == kFloat16 && high == kBFloat16) return kFloat32;
  if (low == kFloat64 && high == kComplex64) return kComplex128;
  return high;
}

DType result_type(std::span<const Operand> operands) {
  if (operands.empty()) fail("result_type", "needs at least one operand");
  // From the lowest rank. bool is the identity of both kinds of promotion.
  std::array ranks{DType::kBool, DType::kBool, DType::kBool};
  for (const Operand& operand : operands) {
    const Tensor* tensor = operand.tensor();
    DType& rank = ranks[tensor == nullptr ? 0 : 1 + std::min(tensor->ndim(), 1)];
    rank =
        promote_types(rank, tensor == nullptr ? default_dtype(operand.dtype()) : tensor->dtype());
  }
  return promote_ranks(ranks[2], promote_ranks(ranks[1], ranks[0]));
}

}  // namespace skerry
