// Reductions. Floating-point sums are kept in float64, and are split by shape and strides alone.
#pragma once

#include <optional>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

struct ReduceOptions {
  std::optional<Dims> axis = {};   ///< By default all axes. An empty list reduces nothing.
  bool keepdims = false;           ///< Leaves the reduced axes, with extent 1.
  std::optional<Tensor> out = {};  ///< Of the result's shape and dtype. It may overlap the input.
};

/// Integers and bool give int64.
SKERRY_API Tensor sum(const Context& context, const Tensor& x, const ReduceOptions& options = {});

/// For floating-point and complex tensors. The mean of nothing is NaN.
SKERRY_API Tensor mean(const Context& context, const Tensor& x, const ReduceOptions& options = {});

// NaN if any element is. No reduced axis may be empty.
SKERRY_API Tensor max(const Context& context, const Tensor& x, const ReduceOptions& options = {});
SKERRY_API Tensor min(const Context& context, const Tensor& x, const ReduceOptions& options = {});

// Whether any or all elements differ from 0.
SKERRY_API Tensor any(const Context& context, const Tensor& x, const ReduceOptions& options = {});
SKERRY_API Tensor all(const Context& context, const Tensor& x, const ReduceOptions& options = {});

namespace linalg {

/// (Σ|x|^ord)^(1/ord), in one pass, without overflow or underflow on the way. An `ord` of 0 counts
/// the elements that are not 0, and ±infinity gives the largest or the smallest magnitude.
///
/// `x` is floating-point or complex, and is first converted to `dtype`, which is of the same kind
/// and no narrower. The result is real. A negative or infinite `ord` refuses an empty reduced axis.
SKERRY_API Tensor vector_norm(const Context& context, const Tensor& x, double ord = 2,
                              const ReduceOptions& options = {}, std::optional<DType> dtype = {});

}  // namespace linalg
}  // namespace skerry
