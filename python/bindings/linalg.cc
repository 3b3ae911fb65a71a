// addr and LU.
#include "skerry/dense/linalg.h"

#include <nanobind/stl/tuple.h>

#include <tuple>
#include <utility>

#include "base/check.h"
#include "bindings/dense_call.h"
#include "skerry/dense/copy.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

Tensor call_addr(const ArrayLike& m, const ArrayLike& x, const ArrayLike& y, const Number& beta,
                 const Number& alpha, const MaybeArray& out) {
  DenseCall call("addr");
  const Tensor& matrix = call.array("m", m);
  const Tensor& column = call.array("x", x);
  const Tensor& row = call.array("y", y);
  const AddrOptions options{call.number("beta", beta), call.number("alpha", alpha), call.out(out)};
  return call.run(
      [&](const Context& context) { return addr(context, matrix, column, row, options); });
}

/// A list has no dtype of its own, so its integers are taken for int32.
Tensor pivots_of(std::string_view op, DenseCall& call, const ArrayLike& pivots) {
  const Tensor& given = call.array("pivots", pivots);
  const bool has_integers = given.dtype() == DType::kInt64 || given.size() == 0;
  if (!has_integers || nb::hasattr(pivots, "__dlpack__")) return given;
  for (const int64_t pivot : astype(cpu(), given, DType::kInt64).to_vector<int64_t>()) {
    if (!std::in_range<int32_t>(pivot)) {
      fail<IndexError>(op, "pivots must fit in int32, got {}", pivot);
    }
  }
  return astype(cpu(), given, DType::kInt32);
}

linalg::LuFactors factor(std::string_view name, decltype(&linalg::lu_factor) op,
                         const ArrayLike& a) {
  DenseCall call(name);
  const Tensor& matrices = call.array("a", a);
  return call.run([&](const Context& context) { return op(context, matrices); });
}

auto call_lu_factor(const ArrayLike& a) {
  const auto [lu, pivots, info] = factor("lu_factor", linalg::lu_factor, a);
  return std::tuple(lu, pivots);
}

auto call_lu_factor_ex(const ArrayLike& a) {
  const auto [lu, pivots, info] = factor("lu_factor_ex", linalg::lu_factor_ex, a);
  return std::tuple(lu, pivots, info);
}

Tensor call_lu_solve(const ArrayLike& lu, const ArrayLike& pivots, const ArrayLike& b) {
  DenseCall call("lu_solve");
  const Tensor& factors = call.array("lu", lu);
  const Tensor swaps = pivots_of("lu_solve", call, pivots);
  const Tensor& sides = call.array("b", b);
  return call.run(
      [&](const Context& context) { return linalg::lu_solve(context, factors, swaps, sides); });
}

Tensor call_unpack_pivots(const ArrayLike& pivots, int64_t n) {
  DenseCall call("unpack_pivots");
  const Tensor swaps = pivots_of("unpack_pivots", call, pivots);
  return call.run([&](const Context& context) { return linalg::unpack_pivots(context, swaps, n); });
}

auto call_lu_unpack(const ArrayLike& lu, const ArrayLike& pivots, bool unpack_data,
                    bool unpack_pivots) {
  DenseCall call("lu_unpack");
  const Tensor& factors = call.array("lu", lu);
  const Tensor swaps = pivots_of("lu_unpack", call, pivots);
  const auto [p, l, u] = call.run([&](const Context& context) {
    return linalg::lu_unpack(context, factors, swaps, {unpack_data, unpack_pivots});
  });
  return std::tuple(p, l, u);
}

}  // namespace

void bind_linalg(nb::module_& module) {
  module.def("addr", call_addr, "m"_a, "x"_a, "y"_a, "beta"_a = 1, "alpha"_a = 1,
             "out"_a = nb::none(),
             R"(beta * m[i, j] + (alpha * x[i]) * y[j], in the common dtype of the three arrays.

`m` broadcasts, and a `beta` of 0 ignores its values, NaN included. Halves are rounded once. The
coefficients must be in the dtype's range, and of its kind or a lower one.)");
  module.def("lu_factor", call_lu_factor, "a"_a,
             R"((lu, pivots) of the [..., m, n] matrices `a`, with partial pivoting.

`lu` holds U, and below it L without its diagonal of ones. `pivots` is int32 [..., min(m, n)]: step
i swaps rows i and pivots[i] - 1. A singular matrix is a ValueError that gives its position.)");
  module.def("lu_factor_ex", call_lu_factor_ex, "a"_a,
             R"((lu, pivots, info): `lu_factor` without its wait and its error.

For each matrix, `info` says where U's diagonal first has a 0, counted from 1, or else is 0.)");
  module.def("lu_solve", call_lu_solve, "lu"_a, "pivots"_a, "b"_a,
             "The x with a @ x = b, for a square `a`. `b` is [n] or [..., n, columns].");
  module.def("unpack_pivots", call_unpack_pivots, "pivots"_a, "n"_a,
             "The order that the swaps give to `n` rows, as int64 [..., n]: a[order] = L @ U.");
  module.def("lu_unpack", call_lu_unpack, "lu"_a, "pivots"_a, "unpack_data"_a = true,
             "unpack_pivots"_a = true,
             "(P, L, U) with a = P @ L @ U. A part that is switched off has shape (0,).");
}

}  // namespace skerry::python
