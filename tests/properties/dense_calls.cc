#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "properties/call.h"
#include "reference/dense.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/linalg.h"
#include "skerry/dense/reductions.h"

namespace skerry::testing {
namespace {

using reference::Number;
using reference::Numbers;

reference::Array shaped(const Values& values, const Dims& shape) {
  return {shape, Numbers(values.begin(), values.end())};
}

Values real_parts(const reference::Array& array) {
  Values values;
  for (const Number& number : array.values) values.push_back(static_cast<double>(number.real()));
  return values;
}

Dims draw_shape(Draw& draw, int64_t lowest = 0) {
  Dims shape = draw.several(draw.between(0, 3), 1, 3);
  if (!shape.empty()) shape[draw.between(0, std::ssize(shape) - 1)] = draw.extent(90, lowest);
  return shape;
}

/// A shape that broadcasts to `shape`.
Dims narrowed(Draw& draw, Dims shape) {
  for (int64_t& extent : shape) extent = draw.chance(4) ? 1 : extent;
  if (!shape.empty() && draw.chance(4)) shape.erase(shape.begin());
  return shape;
}

struct Elementwise {
  Tensor (*op)(const Context&, const Tensor&, const Tensor&, OptionalOut);
  double (*meaning)(double, double);
  bool gives_bool = false;
};

template <auto op>
Tensor of_both(const Context& c, const Tensor& x, const Tensor& y, OptionalOut out) {
  return op(c, x, y, out);
}

template <auto op>
Tensor of_first(const Context& c, const Tensor& x, const Tensor&, OptionalOut out) {
  return op(c, x, out);
}

using Binary = Tensor (*)(const Context&, const Operand&, const Operand&, OptionalOut);
using Unary = Tensor (*)(const Context&, const Tensor&, OptionalOut);

const std::vector<Elementwise> kElementwise{
    {of_both<Binary{add}>, [](double x, double y) { return x + y; }},
    {of_both<Binary{subtract}>, [](double x, double y) { return x - y; }},
    {of_both<Binary{multiply}>, [](double x, double y) { return x * y; }},
    {of_both<Binary{divide}>, [](double x, double y) { return x / y; }},
    {of_both<Binary{maximum}>, [](double x, double y) { return std::max(x, y); }},
    {of_both<Binary{minimum}>, [](double x, double y) { return std::min(x, y); }},
    {of_both<Binary{equal}>, [](double x, double y) -> double { return x == y; }, true},
    {of_both<Binary{not_equal}>, [](double x, double y) -> double { return x != y; }, true},
    {of_both<Binary{less}>, [](double x, double y) -> double { return x < y; }, true},
    {of_both<Binary{less_equal}>, [](double x, double y) -> double { return x <= y; }, true},
    {of_both<Binary{greater}>, [](double x, double y) -> double { return x > y; }, true},
    {of_both<Binary{greater_equal}>, [](double x, double y) -> double { return x >= y; }, true},
    {of_first<Unary{negative}>, [](double x, double) { return -x; }},
    {of_first<Unary{abs}>, [](double x, double) { return std::abs(x); }},
    {of_first<Unary{sqrt}>, [](double x, double) { return std::sqrt(x); }},
    {of_first<Unary{exp}>, [](double x, double) { return std::exp(x); }},
    {of_first<Unary{log}>, [](double x, double) { return std::log(x); }},
    {of_first<Unary{isnan}>, [](double, double) { return 0.0; }, true},
    {of_first<Unary{isinf}>, [](double, double) { return 0.0; }, true},
    {of_first<Unary{isfinite}>, [](double, double) { return 1.0; }, true}};

Call elementwise_call(Draw& draw) {
  const Elementwise& chosen = kElementwise[draw.between(0, std::ssize(kElementwise) - 1)];
  const Dims shape = draw_shape(draw);
  const Dims narrow = narrowed(draw, shape);
  const Array x = draw.normal(shape);
  const Array y = draw.normal(narrow);
  const DType dtype = chosen.gives_bool ? DType::kBool : draw.dtype;
  const auto out =
      dtype == draw.dtype && draw.chance(4) ? draw.written(x) : draw.maybe_out(shape, dtype);
  const reference::Array expected =
      reference::map({shaped(x.values, shape), shaped(y.values, narrow)}, [&](const Numbers& in) {
        return reference::cast(chosen.meaning(double(in[0].real()), double(in[1].real())), dtype);
      });
  return {[=](const Context& c, const Arguments& a) -> Results {
            return {chosen.op(c, a[x], a[y], a[out])};
          },
          {real_parts(expected)}};
}

Call where_and_copy_call(Draw& draw) {
  const Dims shape = draw_shape(draw);
  const Dims narrow = narrowed(draw, shape);
  const Array condition =
      draw.array(as_values(draw.several(product(narrow), 0, 1)), narrow, DType::kBool);
  const Array x = draw.normal(shape);
  const Real otherwise = draw.real(2);
  const Integers flat = draw.list({-1});
  const Array out = draw.written(draw.normal(shape));
  const Values expected = real_parts(
      reference::map({shaped(condition.values, narrow), shaped(x.values, shape)},
                     [](const Numbers& in) { return in[0] == Number(1) ? in[1] : Number(2); }));
  return {[=](const Context& c, const Arguments& a) -> Results {
            const Tensor chosen = where(c, a[condition], a[x], a[otherwise]);
            const Tensor wide = reshape(c, astype(c, chosen, DType::kFloat64), a[flat]);
            copy_to(c, chosen, a[out]);
            return {wide, a[out]};
          },
          {expected, expected}};
}

Call reduction_call(Draw& draw) {
  const int64_t which = draw.between(0, 6);
  const Dims shape = draw_shape(draw, which < 3 ? 0 : 1);
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (draw.chance()) axes.push_back(axis);
  }
  const Array x = draw.normal(shape);
  const Integers axis = draw.list(axes);
  constexpr std::array kOrds{0.0, 1.0, 2.0, 3.0, -1.0, std::numeric_limits<double>::infinity()};
  const Real ord = draw.real(kOrds[draw.between(0, kOrds.size() - 1)]);
  const reference::Array expected =
      reference::reduce(shaped(x.values, shape), axes, [&](const Numbers& terms) -> Number {
        const auto zeros = std::ranges::count(terms, Number());
        if (which == 0) return reference::sum(terms);
        if (which == 1) return zeros < std::ssize(terms) ? 1 : 0;
        if (which == 2) return zeros == 0 ? 1 : 0;
        if (which == 3) return reference::sum(terms) / Number(terms.size());
        if (which == 4) return reference::largest(terms);
        return which == 5 ? reference::smallest(terms) : reference::norm(terms, ord.value);
      });
  const auto out =
      draw.maybe_out(expected.shape, which == 1 || which == 2 ? DType::kBool : draw.dtype);
  return {[=](const Context& c, const Arguments& a) -> Results {
            const ReduceOptions options{a[axis], true, a[out]};
            return {which == 6
                        ? linalg::vector_norm(c, a[x], a[ord], options)
                        : std::array{sum, any, all, mean, max, min}[which](c, a[x], options)};
          },
          {real_parts(expected)}};
}

Call addr_call(Draw& draw) {
  const Dims shape{draw.extent(20), draw.extent(70)};
  const Dims narrow = narrowed(draw, shape);
  const Array m = draw.normal(narrow);
  const Array x = draw.normal({shape[0]});
  const Array y = draw.normal({shape[1]});
  const Real beta = draw.real(0.5);
  const Integer alpha = draw.integer(2);
  const auto out = draw.maybe_out(shape, draw.dtype);
  const reference::Array expected = reference::map(
      {shaped(m.values, narrow), shaped(x.values, {shape[0], 1}), shaped(y.values, {shape[1]})},
      [](const Numbers& in) { return in[0] / Number(2) + Number(2) * in[1] * in[2]; });
  return {[=](const Context& c, const Arguments& a) -> Results {
            return {addr(c, a[m], a[x], a[y], {a[beta], a[alpha], a[out]})};
          },
          {real_parts(expected)}};
}

Call matmul_call(Draw& draw) {
  const Dims left{draw.extent(3), draw.extent(12), draw.extent(12)};
  const Dims right{draw.chance() ? left[0] : 1, left[2], draw.extent(12)};
  const Array x = draw.normal(left);
  const Array y = draw.normal(right);
  const auto out = draw.maybe_out({left[0], left[1], right[2]}, draw.dtype);
  return {[=](const Context& c, const Arguments& a) -> Results {
            return {matmul(c, a[x], a[y], a[out])};
          },
          {real_parts(reference::matmul(shaped(x.values, left), shaped(y.values, right)))}};
}

/// Factors that are well conditioned, with the matrix that they stand for.
struct DrawnFactors {
  explicit DrawnFactors(Draw& draw) : n(draw.extent(10)), shape{n, n}, order(n) {
    if (draw.dtype != DType::kFloat64) draw.dtype = DType::kFloat32;
    Values packed = as_values(draw.several(n * n, -2, 2));
    Dims swaps(n);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        const double value = packed[i * n + j] = i == j ? 1 : packed[i * n + j] / 32;
        lower.push_back(i >= j ? value : 0);
        upper.push_back(i <= j ? value : 0);
      }
      swaps[i] = draw.between(i + 1, n);
      std::swap(order[i], order[swaps[i] - 1]);
    }
    const Values rows = real_parts(reference::matmul(shaped(lower, shape), shaped(upper, shape)));
    matrix.resize(n * n);
    for (int64_t i = 0; i < n; ++i) std::copy_n(&rows[i * n], n, &matrix[order[i] * n]);
    lu = draw.array(packed, shape, draw.dtype);
    pivots = draw.array(as_values(swaps), {n}, DType::kInt32);
  }

  int64_t n;
  Dims shape;
  Dims order;
  Values lower, upper, matrix;
  Array lu, pivots;
};

Call unpack_call(Draw& draw) {
  const DrawnFactors in(draw);
  const Integer n = draw.integer(in.n);
  return {[=](const Context& c, const Arguments& a) -> Results {
            const linalg::LuParts parts = linalg::lu_unpack(c, a[in.lu], a[in.pivots]);
            return {parts.l, parts.u, linalg::unpack_pivots(c, a[in.pivots], a[n])};
          },
          {in.lower, in.upper, as_values(in.order)}};
}

Call lu_call(Draw& draw) {
  const DrawnFactors in(draw);
  const Dims shape{in.n, draw.extent(5)};
  const Values x = as_values(draw.several(product(shape), -3, 3));
  const Array matrix = draw.array(in.matrix, in.shape, draw.dtype);
  const Array b =
      draw.array(real_parts(reference::matmul(shaped(in.matrix, in.shape), shaped(x, shape))),
                 shape, draw.dtype);
  return {[=](const Context& c, const Arguments& a) -> Results {
            const linalg::LuFactors factors = linalg::lu_factor(c, a[matrix]);
            return {factors.lu, factors.pivots, linalg::lu_solve(c, a[in.lu], a[in.pivots], a[b])};
          },
          {in.lu.values, in.pivots.values, x}};
}

}  // namespace

std::vector<Op> dense_ops() {
  return {{"elementwise", elementwise_call},
          {"where_and_copy", where_and_copy_call},
          {"reductions", reduction_call},
          {"addr", addr_call},
          {"lu_unpack", unpack_call},
          {"matmul", matmul_call, /*needs_vendor_library=*/true},
          {"lu_factor_and_solve", lu_call, /*needs_vendor_library=*/true}};
}

}  // namespace skerry::testing
