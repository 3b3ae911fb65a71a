// Products and LU factorisation. Axes before a matrix's two are a batch.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/operand.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

struct AddrOptions {
  Scalar beta = 1;  ///< If it is 0, the values of `m` are ignored, NaN included.
  Scalar alpha = 1;
  std::optional<Tensor> out = {};  ///< As for `add`.
};

/// beta m[i, j] + (alpha x[i]) y[j], in the common dtype of the three tensors. `m` broadcasts.
/// The coefficients must be in that dtype's range, and of its kind or a lower one.
SKERRY_API Tensor addr(const Context& context, const Tensor& m, const Tensor& x, const Tensor& y,
                       const AddrOptions& options = {});

/// `a @ b` by NumPy's rules for shapes. The common dtype is floating-point or complex; halves are
/// multiplied as float32. `out` has the result's shape and dtype, and may overlap `a` and `b`.
SKERRY_API Tensor matmul(const Context& context, const Tensor& a, const Tensor& b,
                         OptionalOut out = {});

namespace linalg {

/// For `a` of shape [..., m, n], with k = min(m, n).
struct LuFactors {
  Tensor lu;      ///< [..., m, n], column-major: U, and below it L without its diagonal of ones.
  Tensor pivots;  ///< int32 [..., k]. Step i swaps rows i and pivots[i] - 1.
  Tensor info;    ///< int32 [...]: where U's diagonal first has a 0, counted from 1, or else 0.
};

/// LU with partial pivoting, in float32, float64, complex64 or complex128. It waits for the stream,
/// and throws `ValueError` for a singular matrix.
SKERRY_API LuFactors lu_factor(const Context& context, const Tensor& a);

/// The same without the wait and the error.
SKERRY_API LuFactors lu_factor_ex(const Context& context, const Tensor& a);

// These wait for the stream, and throw `IndexError` for a pivot that names no row.

/// Solves a x = b for a square `a`. `b` is [..., n, columns] or [n], and the batches broadcast.
SKERRY_API Tensor lu_solve(const Context& context, const Tensor& lu, const Tensor& pivots,
                           const Tensor& b);

/// The order that the swaps give to `n` rows, as int64 [..., n]: a[order] = L U.
SKERRY_API Tensor unpack_pivots(const Context& context, const Tensor& pivots, int64_t n);

/// A part that is switched off has shape [0].
struct LuUnpackOptions {
  bool unpack_data = true;
  bool unpack_pivots = true;
};

/// a = p l u, with shapes [..., m, m], [..., m, k] and [..., k, n].
struct LuParts {
  Tensor p;
  Tensor l;
  Tensor u;
};

SKERRY_API LuParts lu_unpack(const Context& context, const Tensor& lu, const Tensor& pivots,
                             const LuUnpackOptions& options = {});

}  // namespace linalg
}  // namespace skerry
