#include "support/values.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <valarray>

#include "base/real.h"
#include "ops/tuning/tuner.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/simd.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry::testing {
namespace {

template <class T>
T narrow(double value) {
  return T(static_cast<SumType<T>>(value));
}

bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  const Tensor host = tensor.to(tensor.stream()).to(Context());
  tensor.stream().synchronize();
  const auto bytes = host.footprint();
  return {bytes.data(), bytes.data() + bytes.size()};
}

}  // namespace

double promised_error(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 1e-12;
    case DType::kFloat16:
      return 0x1p-11;
    case DType::kBFloat16:
      return 0x1p-8;
    default:
      return 1e-5;
  }
}

int64_t random_int(Random& random, int64_t lowest, int64_t highest) {
  return std::uniform_int_distribution<int64_t>(lowest, highest)(random);
}

Values random_values(Random& random, int64_t count, DType dtype) {
  std::normal_distribution<double> normal;
  Values values(count);
  visit_real(dtype, [&]<class T>() {
    for (double& value : values) value = static_cast<SumType<T>>(narrow<T>(normal(random)));
  });
  return values;
}

Tensor upload(const Context& context, const Values& values, const Dims& shape, DType dtype) {
  if (is_index(dtype)) return upload_indices(context, {values.begin(), values.end()}, shape, dtype);
  if (dtype == DType::kBool) {
    const std::valarray<bool> bits = std::valarray(values.data(), values.size()) != 0.0;
    return Tensor::from_values(context, std::span(std::begin(bits), bits.size()), shape);
  }
  return visit_real(dtype, [&]<class T>() {
    std::vector<T> elements(values.size());
    std::ranges::transform(values, elements.begin(), narrow<T>);
    return Tensor::from_values(context, elements, shape);
  });
}

Values download(const Tensor& tensor) {
  if (is_index(tensor.dtype())) {
    const Dims indices = download_indices(tensor);
    return {indices.begin(), indices.end()};
  }
  if (tensor.dtype() == DType::kBool) {
    const std::vector<std::byte> bytes = bytes_of(tensor);
    Values values(bytes.size());
    std::ranges::transform(bytes, values.begin(), [](std::byte byte) { return int(byte); });
    return values;
  }
  return visit_real(tensor.dtype(), [&]<class T>() {
    const std::vector<T> elements = tensor.to_vector<T>();
    return Values(elements.begin(), elements.end());
  });
}

Tensor upload_indices(const Context& context, const Dims& values, const Dims& shape, DType dtype) {
  return visit_dtype<int32_t, int64_t>(dtype, [&]<class Index>() {
    return Tensor::from_values(context, std::vector<Index>(values.begin(), values.end()), shape);
  });
}

Dims download_indices(const Tensor& tensor) {
  return visit_dtype<int32_t, int64_t>(tensor.dtype(), [&]<class Index>() {
    const std::vector<Index> elements = tensor.to_vector<Index>();
    return Dims(elements.begin(), elements.end());
  });
}

Tensor relaid(const Context& context, const Tensor& tensor, Layout layout) {
  const int64_t element = itemsize(tensor.dtype());
  Dims shape = tensor.shape();
  Dims strides = row_major_strides(shape);
  int64_t offset = 0;
  if (layout == Layout::kPadded) {
    shape.back() += 3;
    strides = row_major_strides(shape);
    offset = element;
  } else if (layout == Layout::kTransposed) {
    strides = row_major_strides(Dims(shape.rbegin(), shape.rend()));
    std::ranges::reverse(strides);
  } else if (layout == Layout::kReversed) {
    offset = std::max<int64_t>(shape[0] - 1, 0) * strides[0] * element;
    strides[0] = -strides[0];
  } else {
    offset = 1;
  }
  const Tensor memory =
      Tensor::empty(context, {checked_size("relaid", shape, 1) * element + offset}, DType::kUInt8);
  fill8_async(context.stream(), memory.view<uint8_t>(), 0xff);
  Tensor result = Tensor::wrap({.data = memory.data<uint8_t>() + offset,
                                .dtype = tensor.dtype(),
                                .shape = tensor.shape(),
                                .strides = strides,
                                .stream = context.stream(),
                                .owner = memory.owner()});
  copy_elements(context.stream(), tensor, result);
  return result;
}

::testing::AssertionResult is_close(const Tensor& actual, const Values& expected,
                                    double tolerance) {
  const Values values = download(actual);
  if (values.size() != expected.size()) {
    return ::testing::AssertionFailure() << values.size() << " values, not " << expected.size();
  }
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    error += (values[i] - expected[i]) * (values[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  if (tolerance == 0) tolerance = promised_error(actual.dtype());
  if (std::sqrt(error) <= tolerance * std::sqrt(norm)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "relative error " << std::sqrt(error / norm) << " in " << name_of(actual.dtype());
}

void for_each_simd_target(const Device& device, const std::function<void()>& body) {
  if (device != cpu()) return body();
  const std::string_view original = get_simd_target();
  for (const std::string_view target : simd_targets()) {
    SCOPED_TRACE(std::string(target));
    set_simd_target(target);
    body();
  }
  set_simd_target(original);
}

Tensor same_bits_every_way(const Device& device, const std::function<Tensor()>& run) {
  const int original_threads = get_num_threads();
  tuning::force_candidate(0);
  set_num_threads(1);
  Tensor first = run();
  const auto expected = bytes_of(first);
  const int ways = std::max(tuning::last_choice().candidates, device == cpu() ? 3 : 2);
  for (int way = 1; way < ways; ++way) {
    tuning::force_candidate(way);
    set_num_threads(way % 3 + 1);
    EXPECT_TRUE(bytes_of(run()) == expected) << "other bits with candidate " << way;
  }
  tuning::force_candidate(std::nullopt);
  set_num_threads(original_threads);
  return first;
}

}  // namespace skerry::testing
