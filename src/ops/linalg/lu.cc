// The checks and shapes of LU, once for all devices.
#include <algorithm>
#include <climits>
#include <complex>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "ops/linalg/batch.h"
#include "ops/linalg/lapack.h"
#include "ops/linalg/pivots.h"
#include "ops/linalg/unpack.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/linalg.h"
#include "skerry/dense/promotion.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry::linalg {
namespace {

using dense::batch_of;
using dense::columns_of;
using dense::followed_by;
using dense::rows_of;

int64_t steps_of(const Tensor& matrices) {
  return std::min(rows_of(matrices), columns_of(matrices));
}

void check_size(std::string_view op, std::string_view name, const Tensor& matrices) {
  if (std::max(rows_of(matrices), columns_of(matrices)) > INT_MAX) {
    fail(op, "{} may have at most {} rows and columns, got shape {}", name, INT_MAX,
         matrices.shape());
  }
}

void check_matrices(std::string_view op, const Context& context, std::string_view name,
                    const Tensor& matrices) {
  Arguments(op, context).check_device(name, matrices.device());
  check_dtype<float, double, std::complex<float>, std::complex<double>>(op, name, matrices.dtype());
  if (matrices.ndim() < 2) {
    fail(op, "{} must have at least 2 axes, got shape {}", name, matrices.shape());
  }
  check_size(op, name, matrices);
}

void check_factors(std::string_view op, const Context& context, const Tensor& lu,
                   const Tensor& pivots) {
  check_matrices(op, context, "lu", lu);
  Arguments(op, context)
      .check("pivots", pivots, followed_by(batch_of(lu), {steps_of(lu)}), DType::kInt32);
}

Tensor column_major_copy(const Context& context, const Tensor& matrices, DType dtype) {
  return astype(context, matrices.transpose(), dtype).transpose();
}

template <class Job>
void run_lapack(const Context& context, const Job& job) {
  if (context.device() == cpu()) return dense::run_lapack(OnCpu(), context, job);
  dense::run_lapack(OnCuda(), context, job);
}

LuFactors factor(std::string_view op, const Context& context, const Tensor& a) {
  check_matrices(op, context, "a", a);
  LuFactors result{column_major_copy(context, a, a.dtype()),
                   Tensor::empty(context, followed_by(batch_of(a), {steps_of(a)}), DType::kInt32),
                   Tensor::zeros(context, batch_of(a), DType::kInt32)};
  if (a.size() == 0) return result;
  const auto& [lu, pivots, info] = result;
  const TensorOperation operation(context.stream(), op, {}, {&lu, &pivots, &info});
  run_lapack(context,
             dense::Factorisation{op, a.dtype(), info.size(), static_cast<int>(rows_of(a)),
                                  static_cast<int>(columns_of(a)), lu.mutable_raw_data(),
                                  pivots.mutable_data<int32_t>(), info.mutable_data<int32_t>()});
  return result;
}

/// For each place of `batch`, the number of the matrix of `lu` that broadcasts to it.
std::vector<int64_t> broadcast_numbers(const Tensor& lu, const Dims& batch) {
  const Tensor numbers = dense::positions(Context(), {lu.size() / rows_of(lu) / columns_of(lu)});
  return numbers.reshape(batch_of(lu)).broadcast_to(batch).to_vector<int64_t>();
}

}  // namespace

LuFactors lu_factor_ex(const Context& context, const Tensor& a) {
  return factor("lu_factor_ex", context, a);
}

LuFactors lu_factor(const Context& context, const Tensor& a) {
  constexpr std::string_view kOp = "lu_factor";
  LuFactors result = factor(kOp, context, a);
  const std::vector<int32_t> info = result.info.to_vector<int32_t>();
  const auto singular = std::ranges::find_if(info, [](int32_t zero) { return zero != 0; });
  if (singular != info.end()) {
    const Dims place = dense::unravel(singular - info.begin(), batch_of(a));
    fail(kOp, "a{} is singular: pivot {} of {} is 0. lu_factor_ex factors it all the same",
         place.empty() ? std::string() : fmt::format("{}", place), *singular, steps_of(a));
  }
  return result;
}

Tensor lu_solve(const Context& context, const Tensor& lu, const Tensor& pivots, const Tensor& b) {
  constexpr std::string_view kOp = "lu_solve";
  check_factors(kOp, context, lu, pivots);
  const int64_t n = rows_of(lu);
  if (columns_of(lu) != n) fail(kOp, "lu must be square, got shape {}", lu.shape());
  Arguments(kOp, context).check_device("b", b.device());
  const Tensor sides = b.ndim() == 1 ? b.reshape({b.size(), 1}) : b;
  Dims batch = batch_of(lu);
  if (b.ndim() == 0 || rows_of(sides) != n || !broadcast_into(batch, batch_of(sides))) {
    fail(kOp, "b must have shape [{0}] or [..., {0}, columns] for lu of shape {1}, got {2}", n,
         lu.shape(), b.shape());
  }
  check_size(kOp, "b", sides);
  const Tensor swaps = dense::checked_pivots(kOp, context, pivots, n);

  const DType dtype = promote_types(lu.dtype(), b.dtype());
  const Tensor x = column_major_copy(
      context, sides.broadcast_to(followed_by(batch, {n, columns_of(sides)})), dtype);
  if (x.size() > 0) {
    const Tensor factors = lu.dtype() == dtype ? packed(context, lu.transpose())
                                               : astype(context, lu.transpose(), dtype);
    const TensorOperation operation(context.stream(), kOp, {&factors, &swaps}, {&x});
    run_lapack(context,
               dense::Substitution{kOp, dtype, static_cast<int>(n), static_cast<int>(columns_of(x)),
                                   factors.raw_data(), swaps.data<int32_t>(), x.mutable_raw_data(),
                                   broadcast_numbers(lu, batch)});
  }
  return b.ndim() == 1 ? x.select(-1, 0) : x;
}

Tensor unpack_pivots(const Context& context, const Tensor& pivots, int64_t n) {
  constexpr std::string_view kOp = "unpack_pivots";
  Arguments(kOp, context).check("pivots", pivots, pivots.shape(), DType::kInt32);
  if (n < 0 || n > INT_MAX) fail(kOp, "n must be from 0 to {}, got {}", INT_MAX, n);
  if (pivots.ndim() == 0 || pivots.shape().back() > n) {
    fail(kOp, "pivots must have shape [..., k] with k at most n = {}, got {}", n, pivots.shape());
  }
  return dense::swapped_rows(context, dense::checked_pivots(kOp, context, pivots, n), n);
}

LuParts lu_unpack(const Context& context, const Tensor& lu, const Tensor& pivots,
                  const LuUnpackOptions& options) {
  constexpr std::string_view kOp = "lu_unpack";
  check_factors(kOp, context, lu, pivots);
  const Tensor absent = Tensor::empty(context, {0}, lu.dtype());
  LuParts parts{absent, absent, absent};
  if (options.unpack_pivots) {
    const Tensor swaps = dense::checked_pivots(kOp, context, pivots, rows_of(lu));
    const Tensor order = dense::swapped_rows(context, swaps, rows_of(lu));
    parts.p = dense::permutation_matrices(context, order, lu.dtype());
  }
  if (options.unpack_data) {
    dense::Triangles triangles = dense::split_triangles(context, lu);
    parts.l = std::move(triangles.lower);
    parts.u = std::move(triangles.upper);
  }
  return parts;
}

}  // namespace skerry::linalg
