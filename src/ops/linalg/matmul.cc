// Brings two operands into a form that BLAS takes, copying only where it must.
#include <algorithm>
#include <climits>
#include <optional>
#include <tuple>
#include <utility>

#include "base/check.h"
#include "ops/iterator/elements.h"
#include "ops/linalg/batch.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/linalg.h"
#include "skerry/dense/promotion.h"
#include "skerry/runtime/blas.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using dense::batch_of;
using dense::columns_of;
using dense::followed_by;
using dense::rows_of;

constexpr std::string_view kMatmul = "matmul";

bool has_blas_rows(const Tensor& matrices) {
  const int64_t row_stride = matrices.strides()[matrices.ndim() - 2];
  return (columns_of(matrices) == 1 || matrices.strides().back() == 1) &&
         (rows_of(matrices) == 1 || (row_stride >= columns_of(matrices) && row_stride <= INT_MAX));
}

/// An operand with elements, as [count, rows, columns] with rows that BLAS takes.
struct Factor {
  Factor(const Context& context, Tensor matrices, DType dtype, const Dims& batch) {
    const bool usable = matrices.dtype() == dtype && is_aligned(matrices) &&
                        std::ranges::min(matrices.strides()) >= 0;
    if (usable && !has_blas_rows(matrices) && has_blas_rows(matrices.transpose())) {
      transpose = blas::Transpose::kYes;
      matrices = matrices.transpose();
    } else if (!usable || !has_blas_rows(matrices)) {
      matrices = astype(context, matrices, dtype);
    }
    const int64_t rows = rows_of(matrices);
    const int64_t columns = columns_of(matrices);
    stored = reshape(context, matrices.broadcast_to(followed_by(batch, {rows, columns})),
                     {-1, rows, columns});
  }

  template <class T>
  blas::Matrix<const T> first() const {
    const int64_t span = stored.footprint().size() / itemsize(stored.dtype());
    return {{stored.data<T>(), span, stored.device()},
            rows_of(stored),
            columns_of(stored),
            rows_of(stored) == 1 ? columns_of(stored) : stored.strides()[1]};
  }

  Tensor stored;
  blas::Transpose transpose = blas::Transpose::kNo;
};

/// `product` is packed, and has elements, as `a` and `b` have.
void multiply_into(const Context& context, Tensor a, Tensor b, Dims batch, const Tensor& product) {
  // One tall product is faster than many with the same right factor.
  if (b.ndim() == 2 && a.is_contiguous() && a.size() / columns_of(a) <= INT_MAX) {
    a = a.reshape({-1, columns_of(a)});
    batch.clear();
  }
  // A long row of results lies as a column does, which cuBLAS has a faster routine for.
  if (rows_of(a) == 1 && product.device() != cpu())
    std::tie(a, b) = std::pair(b.transpose(), a.transpose());
  const int64_t m = rows_of(a);
  const int64_t n = columns_of(b);
  const Factor left(context, a, product.dtype(), batch);
  const Factor right(context, b, product.dtype(), batch);
  const blas::Batch steps{left.stored.shape()[0], left.stored.strides()[0],
                          right.stored.strides()[0], m * n};
  const TensorOperation operation(context.stream(), kMatmul, {&left.stored, &right.stored},
                                  {&product});
  dense::visit_blas_type(product.dtype(), [&]<class T>() {
    blas::gemm_batched<T>(context, left.transpose, right.transpose, T(1), left.first<T>(),
                          right.first<T>(), T(0), {product.view<T>(), m, n}, steps);
  });
}

}  // namespace

Tensor matmul(const Context& context, const Tensor& a, const Tensor& b, OptionalOut out) {
  const Arguments arguments(kMatmul, context);
  arguments.check_device("a", a.device());
  arguments.check_device("b", b.device());
  const DType dtype = promote_types(a.dtype(), b.dtype());
  if (kind_of(dtype) < DTypeKind::kFloat) {
    fail<TypeError>(kMatmul, "a or b must be floating-point or complex, got {} and {}",
                    name_of(a.dtype()), name_of(b.dtype()));
  }
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail(kMatmul, "a and b must have axes, got shapes {} and {}", a.shape(), b.shape());
  }
  const Tensor left = a.ndim() == 1 ? a.reshape({1, a.size()}) : a;
  const Tensor right = b.ndim() == 1 ? b.reshape({b.size(), 1}) : b;
  Dims batch = batch_of(left);
  if (columns_of(left) != rows_of(right) || !broadcast_into(batch, batch_of(right))) {
    fail(kMatmul, "a and b must have shapes [..., m, k] and [..., k, n], got {} and {}", a.shape(),
         b.shape());
  }
  if (std::max({rows_of(left), columns_of(left), columns_of(right)}) > INT_MAX) {
    fail(kMatmul, "a matrix may have at most {} rows and columns, got shapes {} and {}", INT_MAX,
         a.shape(), b.shape());
  }
  Dims shape = batch;
  if (a.ndim() > 1) shape.push_back(rows_of(left));
  if (b.ndim() > 1) shape.push_back(columns_of(right));
  if (out) arguments.check_out(*out, shape, dtype);

  const bool writes_out = out && !dense::is_half(dtype) && out->is_contiguous() &&
                          is_aligned(*out) && !overlap(*out, a) && !overlap(*out, b);
  Tensor product = writes_out ? *out : Tensor::empty(context, shape, dense::wide_dtype(dtype));
  if (a.size() > 0 && b.size() > 0) {
    multiply_into(context, left, right, std::move(batch), product);
  } else {
    copy_to(context, 0, product);
  }
  if (!out) return product.dtype() == dtype ? product : astype(context, product, dtype);
  copy_to(context, product, *out);
  return out->on(context.stream());
}

}  // namespace skerry
