// The host side of the two GEMM kernels.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/conv/cuda/jobs.h"
#include "ops/conv/kernels.h"

namespace skerry::conv {

template <class Product>
bool uses_tf32(const Product& product) {
  return product.allow_tf32 && product.a.dtype() == DType::kFloat32;
}

template <class Product>
Path path_for(const Product& product) {
  if (product.a.dtype() == DType::kFloat16) return float16_path();
  if (product.a.dtype() == DType::kBFloat16) return bfloat16_path();
  if (product.a.dtype() == DType::kFloat64) return float64_path();
  return uses_tf32(product) ? tf32_path() : float32_path();
}

inline const int32_t* rows_or_null(const std::optional<Tensor>& list) {
  return list ? list->data<int32_t>() : nullptr;
}

// `multiply_listed` on a given path, by which tests reach the one that only sm_75 takes.
void multiply_listed(const Path& path, const Context&, const RowLists&, const RowProduct&);
void multiply_listed(const Path& path, const Context&, const RowLists&, const OuterProduct&);

/// For a product of codes. `a` has whole chunks.
void multiply_codes(const Context& context, const TileView& tiles, const MatrixView& a,
                    const RowProduct& product);

}  // namespace skerry::conv
