#include "ops/dense/arrays.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>

#include "base/visit_dtype.h"
#include "skerry/dense/promotion.h"
#include "tensor/operands.h"

namespace skerry::testing {
namespace {

template <class Visitor>
void visit_any(DType dtype, const Visitor& visitor) {
  visit_dtype<uint8_t, int8_t, int16_t, int32_t, int64_t, Float16, BFloat16, float, double,
              std::complex<float>, std::complex<double>>(
      dtype == DType::kBool ? DType::kUInt8 : dtype, visitor);
}

template <class T>
constexpr bool kHasParts = kind_of(dtype_of<T>()) == DTypeKind::kComplex;

double tolerance_of(DType dtype) {
  if (kind_of(dtype) < DTypeKind::kFloat) return 0;
  if (dtype == DType::kFloat16) return 0x1p-10;
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return real_dtype(dtype) == DType::kFloat32 ? 1e-6 : 1e-13;
}

bool is_nan(Number x) { return std::isnan(x.real()) || std::isnan(x.imag()); }

}  // namespace

Array array_of(const Tensor& tensor) {
  const Tensor host = tensor.to(Context());
  Array array{tensor.shape(), Numbers(tensor.size())};
  visit_any(tensor.dtype(), [&]<class T>() {
    const auto* elements = static_cast<const T*>(host.raw_data());
    for (int64_t i = 0; i < host.size(); ++i) {
      if constexpr (kHasParts<T>) {
        array.values[i] = elements[i];
      } else {
        array.values[i] = static_cast<long double>(elements[i]);
      }
    }
  });
  return array;
}

::testing::AssertionResult matches(const Tensor& actual, const Array& expected, double scale) {
  const Array array = array_of(actual);
  if (array.shape != expected.shape) {
    return ::testing::AssertionFailure()
           << fmt::format("shape {}, not {}", array.shape, expected.shape);
  }
  const double tolerance = tolerance_of(actual.dtype());
  for (size_t i = 0; i < array.values.size(); ++i) {
    const Number got = array.values[i];
    const Number wanted = reference::cast(expected.values[i], actual.dtype());
    if (got == wanted || (is_nan(got) && is_nan(wanted))) continue;
    const long double error = std::abs(got - wanted);
    if (std::isfinite(error) && error <= tolerance * (std::abs(wanted) + scale)) continue;
    return ::testing::AssertionFailure()
           << fmt::format("element {} of {} {} is ", i, name_of(actual.dtype()), array.shape) << got
           << ", not " << wanted;
  }
  return ::testing::AssertionSuccess();
}

Tensor DenseTest::tensor_of(const Array& array, DType dtype) const {
  const Tensor host = Tensor::empty(Context(), array.shape, dtype);
  visit_any(dtype, [&]<class T>() {
    auto* elements = static_cast<T*>(host.mutable_raw_data());
    for (int64_t i = 0; i < host.size(); ++i) {
      if constexpr (kHasParts<T>) {
        elements[i] = static_cast<T>(array.values[i]);
      } else {
        elements[i] = static_cast<T>(array.values[i].real());
      }
    }
  });
  return host.to(context).on(stream);
}

Tensor DenseTest::vector_of(const Numbers& values, DType dtype) const {
  return tensor_of({{std::ssize(values)}, values}, dtype);
}

Tensor DenseTest::scrambled(const Tensor& tensor) {
  if (tensor.size() == 0 || one_in(4)) return tensor;
  const int64_t element = itemsize(tensor.dtype());
  Dims order(tensor.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Dims strides(tensor.ndim());
  int64_t offset = one_in(6) ? 1 : 0;
  int64_t span = 1;
  for (const int64_t axis : order) {
    const int64_t step = one_in(4) ? 2 * span : span;
    span = step * tensor.shape()[axis];
    strides[axis] = one_in(4) ? -step : step;
    if (strides[axis] < 0) offset += (span - step) * element;
  }
  const Tensor memory = Tensor::empty(context, {span * element + 1}, DType::kUInt8);
  fill8_async(stream, memory.view<uint8_t>(), 0xff);
  Tensor result = Tensor::wrap({.data = memory.data<uint8_t>() + offset,
                                .dtype = tensor.dtype(),
                                .shape = tensor.shape(),
                                .strides = strides,
                                .stream = stream,
                                .owner = memory.owner()});
  copy_elements(stream, tensor, result);
  return result;
}

Sample DenseTest::sample(const Dims& shape, DType dtype, bool special) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kSpecial{0.0, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
  const DTypeKind kind = kind_of(dtype);
  std::uniform_real_distribution<double> uniform(-4, 4);
  Array array{shape, Numbers(reference::size_of(shape))};
  for (Number& value : array.values) {
    value = {uniform(random), uniform(random)};
    if (kind == DTypeKind::kBool) value = value.real() > 0 ? 1 : 0;
    if (kind == DTypeKind::kInteger) value *= 25;
    if (kind == DTypeKind::kFloat && special && one_in(16)) {
      value = kSpecial[random_int(random, 0, kSpecial.size() - 1)];
    }
    value = reference::cast(value, dtype);
  }
  return {array, scrambled(tensor_of(array, dtype))};
}

Dims DenseTest::random_shape() {
  Dims shape(random_int(random, 0, 4));
  for (int64_t& extent : shape) extent = one_in(40) ? 0 : random_int(random, 1, 3);
  if (!shape.empty() && one_in(2)) {
    shape[random_int(random, 0, std::ssize(shape) - 1)] = random_int(random, 4, 100);
  }
  return shape;
}

Dims DenseTest::narrowed(Dims shape) {
  for (int64_t& extent : shape) extent = one_in(5) ? 1 : extent;
  while (!shape.empty() && one_in(5)) shape.erase(shape.begin());
  return shape;
}

}  // namespace skerry::testing
