#include "reference/dense.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "skerry/base/half.h"

namespace skerry::reference {
namespace {

/// Where element `flat` of `shape` is in an array of shape `own` that broadcasts to it.
int64_t broadcast_place(int64_t flat, const Dims& shape, const Dims& own) {
  int64_t place = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= own.size(); ++back) {
    const int64_t extent = shape[shape.size() - back];
    place += flat % extent % own[own.size() - back] * stride;
    stride *= own[own.size() - back];
    flat /= extent;
  }
  return place;
}

long double cast_part(long double x, DType dtype) {
  switch (dtype) {
    case DType::kUInt8:
      return static_cast<uint8_t>(static_cast<int64_t>(x));
    case DType::kInt8:
      return static_cast<int8_t>(static_cast<int64_t>(x));
    case DType::kInt16:
      return static_cast<int16_t>(static_cast<int64_t>(x));
    case DType::kInt32:
      return static_cast<int32_t>(static_cast<int64_t>(x));
    case DType::kInt64:
      return std::trunc(x);
    case DType::kFloat16:
      return static_cast<float>(Float16(static_cast<float>(x)));
    case DType::kBFloat16:
      return static_cast<float>(BFloat16(static_cast<float>(x)));
    case DType::kFloat32:
    case DType::kComplex64:
      return static_cast<float>(x);
    default:
      return static_cast<double>(x);
  }
}

}  // namespace

int64_t size_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Number cast(Number number, DType dtype) {
  if (dtype == DType::kBool) return number != Number() ? 1 : 0;
  return {cast_part(number.real(), dtype),
          dtype >= DType::kComplex64 ? cast_part(number.imag(), dtype) : 0};
}

Array cast(Array array, DType dtype) {
  for (Number& value : array.values) value = cast(value, dtype);
  return array;
}

Array map(const std::vector<Array>& inputs, const std::function<Number(const Numbers&)>& function) {
  Array result;
  Dims& shape = result.shape;
  for (const Array& input : inputs) {
    while (shape.size() < input.shape.size()) shape.insert(shape.begin(), 1);
    std::transform(input.shape.rbegin(), input.shape.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t own, int64_t so_far) { return own == 1 ? so_far : own; });
  }
  Numbers elements(inputs.size());
  for (int64_t i = 0, size = size_of(shape); i < size; ++i) {
    for (size_t k = 0; k < inputs.size(); ++k) {
      elements[k] = inputs[k].values[broadcast_place(i, shape, inputs[k].shape)];
    }
    result.values.push_back(function(elements));
  }
  return result;
}

Array reduce(const Array& x, const Dims& axes,
             const std::function<Number(const Numbers&)>& function) {
  Array result{x.shape, {}};
  for (const int64_t axis : axes) result.shape[axis] = 1;
  std::vector<Numbers> terms(size_of(result.shape));
  for (int64_t i = 0; i < std::ssize(x.values); ++i) {
    terms[broadcast_place(i, x.shape, result.shape)].push_back(x.values[i]);
  }
  for (const Numbers& own : terms) result.values.push_back(function(own));
  return result;
}

Number sum(const Numbers& terms) { return std::accumulate(terms.begin(), terms.end(), Number()); }

Number largest(const Numbers& terms) {
  Number result = terms.at(0);
  for (const Number term : terms) {
    if (std::isnan(term.real()) || term.real() > result.real()) result = term;
  }
  return result;
}

Number smallest(const Numbers& terms) {
  Numbers negated(terms.size());
  std::ranges::transform(terms, negated.begin(), std::negate());
  return -largest(negated);
}

Number norm(const Numbers& terms, long double ord) {
  Numbers powers;
  for (const Number term : terms) {
    const long double size = std::abs(term);
    if (ord == 0) {
      powers.push_back(cast(term, DType::kBool));
    } else {
      powers.emplace_back(std::isinf(ord) ? size : std::pow(size, ord));
    }
  }
  if (std::isinf(ord)) return ord > 0 ? largest(powers) : smallest(powers);
  return ord == 0 ? sum(powers) : std::pow(sum(powers).real(), 1 / ord);
}

Array matmul(const Array& a, const Array& b) {
  // As [..., m, k, 1] and [..., 1, k, n].
  Array left = a;
  Array right = b;
  left.shape.push_back(1);
  right.shape.insert(right.shape.end() - 2, 1);
  const Array products = map({left, right}, [](const Numbers& x) { return x[0] * x[1]; });
  Array result = reduce(products, {std::ssize(products.shape) - 2}, sum);
  result.shape.erase(result.shape.end() - 2);
  return result;
}

}  // namespace skerry::reference
