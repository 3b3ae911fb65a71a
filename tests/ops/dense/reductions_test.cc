#include "skerry/dense/reductions.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "ops/dense/arrays.h"
#include "skerry/dense/promotion.h"

namespace skerry::testing {
namespace {

using enum DType;
using linalg::vector_norm;

constexpr double kInfinity = HUGE_VAL;

class ReductionsTest : public DenseTest {
 protected:
  Dims random_axes(const Dims& shape) {
    Dims axes;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (!one_in(3)) axes.push_back(axis);
    }
    return axes;
  }

  void expect_norm(const Sample& x, const Dims& axes, double ord) {
    SCOPED_TRACE("ord " + std::to_string(ord) + " of " + std::string(name_of(x.tensor.dtype())));
    const Array expected = reference::reduce(
        x.array, axes, [&](const Numbers& terms) { return reference::norm(terms, ord); });
    for_each_simd_target(device, [&] {
      EXPECT_TRUE(matches(vector_norm(context, x.tensor, ord, {axes, true}), expected));
    });
  }

  void expect_norm(const Tensor& x, double ord, double expected) {
    EXPECT_TRUE(matches(vector_norm(context, x, ord), {{}, {expected}})) << "ord " << ord;
  }
};

TEST_P(ReductionsTest, MatchTheReference) {
  const auto count = [](const Numbers& terms) { return reference::norm(terms, 0).real(); };
  for (int round = 0; round < 36; ++round) {
    const DType dtype = kAllDtypes[round % kAllDtypes.size()];
    const Sample x = sample(random_shape(), dtype, one_in(3));
    const Dims axes = random_axes(x.array.shape);
    const auto expect = [&](const char* name, auto op, const auto& function) {
      SCOPED_TRACE(std::string(name) + " of " + std::string(name_of(dtype)));
      const Array expected = reference::reduce(x.array, axes, function);
      for_each_simd_target(device, [&] {
        EXPECT_TRUE(matches(op(context, x.tensor, {axes, true}), expected, /*scale=*/4));
      });
    };
    expect("sum", sum, reference::sum);
    expect("any", any, count);
    expect("all", all, [&](const Numbers& terms) { return count(terms) == terms.size() ? 1 : 0; });
    if (kind_of(dtype) >= DTypeKind::kFloat) {
      expect("mean", mean, [](const Numbers& terms) {
        return reference::sum(terms) / static_cast<long double>(terms.size());
      });
    }
    if (kind_of(dtype) < DTypeKind::kComplex && x.tensor.size() > 0) {
      expect("max", max, reference::largest);
      expect("min", min, reference::smallest);
    }
  }
}

TEST_P(ReductionsTest, NormsMatchTheReference) {
  for (const double ord : {0.0, 1.0, 2.0, 3.0, 0.5, 7.0, -1.0, -2.5, kInfinity, -kInfinity}) {
    for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128}) {
      const Sample x = sample(random_shape(), dtype, one_in(3));
      if (x.tensor.size() > 0) expect_norm(x, random_axes(x.array.shape), ord);
    }
  }
}

TEST_P(ReductionsTest, NormsKeepTheirRangeAlongEitherAxis) {
  for (const DType dtype : {kFloat32, kFloat64, kComplex128}) {
    // Columns of tiny, ordinary and huge numbers, and of zeros.
    const long double far = dtype == kFloat32 ? 1e30L : 1e200L;
    const Numbers scales{1 / far, 1, far, 0, 1};
    Array x = sample({70, 20}, dtype).array;
    for (size_t i = 0; i < x.values.size(); ++i) x.values[i] *= scales[i % scales.size()];
    x = reference::cast(x, dtype);
    const Tensor tensor = tensor_of(x, dtype);
    for (const double ord : {2.0, 3.0, -2.0}) {
      for (const Dims& axes : {Dims{0}, Dims{1}, Dims{0, 1}}) expect_norm({x, tensor}, axes, ord);
    }
  }
}

TEST_P(ReductionsTest, WorkInManyPiecesRepeats) {
  const bool is_cpu = device == cpu();
  for (const Dims& shape : {Dims{is_cpu ? 700 : 600, is_cpu ? 130 : 33}, Dims{2, 17000}}) {
    const Sample x = sample(shape, kFloat64);
    for (const Dims& axes : {Dims{0}, Dims{1}, Dims{0, 1}}) {
      const ReduceOptions options{axes, true};
      EXPECT_TRUE(
          matches(same_bits_every_way(device, [&] { return sum(context, x.tensor, options); }),
                  reference::reduce(x.array, axes, reference::sum), /*scale=*/100));
      if (is_cpu) {
        same_bits_every_way(device, [&] { return vector_norm(context, x.tensor, 1.5, options); });
      }
    }
  }
}

TEST_P(ReductionsTest, NormsOfLongInputsDoNotDrift) {
  const int64_t size = device == cpu() ? 1 << 25 : 1 << 16;
  const Tensor ones = vector_of({1}).broadcast_to({size});
  expect_norm(ones, 0, size);
  expect_norm(ones, 1, size);
  expect_norm(ones, 2, std::sqrt(size));
  expect_norm(vector_of({0.1}).broadcast_to({size}), 1, 0.1 * size);
  expect_norm(vector_of({0.1}, kFloat64).broadcast_to({size}), 2, 0.1 * std::sqrt(size));
  expect_norm(vector_of(Numbers(4096, 1), kFloat16), 1, 4096);
}

TEST_P(ReductionsTest, NormsAtTheEndsOfTheRange) {
  for (const double scale : {1e30, 1e-30, 1e-22}) {
    expect_norm(vector_of({3 * scale, 4 * scale}), 2, 5 * scale);
  }
  for (const double scale : {1e200, 1e-200}) {
    expect_norm(vector_of({3 * scale, 4 * scale}, kFloat64), 2, 5 * scale);
  }
  expect_norm(vector_of({10, 20}), 100, 20);
  expect_norm(vector_of({10, 20}), -100, 10);
  expect_norm(vector_of({1e-30, 1e-30}), -2, 1e-30 / std::sqrt(2));
  expect_norm(vector_of({1, 2}), 1e40, 2);
  expect_norm(vector_of({300, 400}, kFloat16), 2, 500);
  expect_norm(vector_of({1e-44, -0.0, NAN}), 0, 2);
  expect_norm(vector_of({kInfinity, 2}), -1, 2);
  for (const double ord : {1.0, 2.0, 2.5, -2.0, kInfinity, -kInfinity}) {
    expect_norm(vector_of({kInfinity, NAN, 0}, kFloat64), ord, NAN);
    expect_norm(vector_of({Number(kInfinity, NAN)}, kComplex128), ord, kInfinity);
  }
}

TEST_P(ReductionsTest, EmptyAxesAndBadArguments) {
  const Tensor empty = Tensor::zeros(context, {0, 2}, kFloat32);
  for (const double ord : {0.0, 2.0, 2.5}) expect_norm(empty, ord, 0);
  EXPECT_EQ(vector_norm(context, empty, kInfinity, {Dims{1}}).shape(), Dims{0});
  EXPECT_ERROR(ValueError, "may be empty for ord inf", vector_norm(context, empty, kInfinity));
  EXPECT_ERROR(ValueError, "may be empty for ord -1", vector_norm(context, empty, -1));
  EXPECT_ERROR(ValueError, "max: no reduced axis", max(context, empty, {Dims{0}}));
  EXPECT_ERROR(IndexError, "axis 2 is out of range", sum(context, empty, {Dims{2}}));
  EXPECT_ERROR(ValueError, "at most once, got [1, -1]", sum(context, empty, {Dims{1, -1}}));
  EXPECT_ERROR(TypeError, "no narrower, got float16", vector_norm(context, empty, 2, {}, kFloat16));
  EXPECT_ERROR(TypeError, "got int32", vector_norm(context, vector_of({1}, kInt32)));
}

TEST_P(ReductionsTest, OutMayBePartOfTheInput) {
  const Tensor x = tensor_of({{2, 2}, {1, 2, 3, 4}});
  sum(context, x, {.axis = Dims{0}, .out = x.select(1, 1)});
  EXPECT_TRUE(matches(x, {{2, 2}, {1, 4, 3, 6}}));
}

SKERRY_TEST_ON(places(), ReductionsTest);

}  // namespace
}  // namespace skerry::testing
