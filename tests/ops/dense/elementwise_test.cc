#include "skerry/dense/elementwise.h"

#include <cmath>
#include <string>

#include "ops/dense/arrays.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/print.h"
#include "skerry/dense/promotion.h"

namespace skerry::testing {
namespace {

class ElementwiseTest : public DenseTest {};
using enum DType;

/// An op, the kinds of dtype that it takes, and its meaning.
template <class... Operands>
struct Meaning {
  const char* name;
  Tensor (*op)(const Context&, const Operands&..., OptionalOut);
  Number (*function)(const Numbers&);
  DTypeKind lowest = DTypeKind::kBool;
  DTypeKind highest = DTypeKind::kComplex;
};

bool are_real(const Numbers& x) { return x[0].imag() == 0 && x.back().imag() == 0; }
Number truth(bool holds) { return holds ? 1 : 0; }

// Real numbers are kept apart where an infinity would give an imaginary part of NaN.
const Meaning<Operand, Operand> kBinaryOps[] = {
    {"add", add, [](const Numbers& x) { return x[0] + x[1]; }},
    {"subtract", subtract, [](const Numbers& x) { return x[0] - x[1]; }, DTypeKind::kInteger},
    {"multiply", multiply,
     [](const Numbers& x) { return are_real(x) ? x[0].real() * x[1].real() : x[0] * x[1]; }},
    {"divide", divide,
     [](const Numbers& x) {
       if (are_real(x)) return Number(x[0].real() / x[1].real());
       return x[1].imag() == 0 ? x[0] / x[1].real() : x[0] / x[1];
     }},
    {"maximum", maximum, reference::largest, DTypeKind::kBool, DTypeKind::kFloat},
    {"minimum", minimum, reference::smallest, DTypeKind::kBool, DTypeKind::kFloat},
    {"equal", equal, [](const Numbers& x) { return truth(x[0] == x[1]); }},
    {"not_equal", not_equal, [](const Numbers& x) { return truth(x[0] != x[1]); }},
    {"less", less, [](const Numbers& x) { return truth(x[0].real() < x[1].real()); },
     DTypeKind::kBool, DTypeKind::kFloat},
    {"less_equal", less_equal, [](const Numbers& x) { return truth(x[0].real() <= x[1].real()); },
     DTypeKind::kBool, DTypeKind::kFloat},
    {"greater", greater, [](const Numbers& x) { return truth(x[0].real() > x[1].real()); },
     DTypeKind::kBool, DTypeKind::kFloat},
    {"greater_equal", greater_equal,
     [](const Numbers& x) { return truth(x[0].real() >= x[1].real()); }, DTypeKind::kBool,
     DTypeKind::kFloat}};

const Meaning<Tensor> kUnaryOps[] = {
    {"negative", negative, [](const Numbers& x) { return -x[0]; }, DTypeKind::kInteger},
    {"abs", abs, [](const Numbers& x) { return Number(std::abs(x[0])); }},
    {"sqrt", sqrt,
     [](const Numbers& x) { return are_real(x) ? std::sqrt(x[0].real()) : std::sqrt(x[0]); }},
    {"exp", exp,
     [](const Numbers& x) { return are_real(x) ? std::exp(x[0].real()) : std::exp(x[0]); },
     DTypeKind::kFloat},
    {"log", log,
     [](const Numbers& x) { return are_real(x) ? std::log(x[0].real()) : std::log(x[0]); }},
    {"isnan", isnan, [](const Numbers& x) { return truth(std::isnan(x[0].real())); }},
    {"isinf", isinf, [](const Numbers& x) { return truth(std::isinf(x[0].real())); }},
    {"isfinite", isfinite, [](const Numbers& x) { return truth(std::isfinite(x[0].real())); }}};

TEST_P(ElementwiseTest, BinaryOpsMatchTheReference) {
  for (const auto& meaning : kBinaryOps) {
    for (const DType first : kAllDtypes) {
      const DType second = one_in(2) ? first : random_dtype();
      DType common = promote_types(first, second);
      if (kind_of(common) < meaning.lowest || kind_of(common) > meaning.highest) continue;
      if (meaning.name == std::string("divide") && common < kFloat16) common = kFloat32;
      SCOPED_TRACE(std::string(meaning.name) + " of " + std::string(name_of(first)) + " and " +
                   std::string(name_of(second)));
      // With an axis each, so that both count alike in the promotion.
      const Dims shape = random_shape();
      const auto draw = [&](DType dtype) {
        Dims own = narrowed(shape);
        if (own.empty()) own = {1};
        return sample(own, dtype, kind_of(common) == DTypeKind::kFloat);
      };
      const Sample a = draw(first);
      const Sample b = draw(second);
      const Array expected = reference::map(
          {reference::cast(a.array, common), reference::cast(b.array, common)}, meaning.function);
      Tensor result;
      for_each_simd_target(device, [&] {
        result = meaning.op(context, a.tensor, b.tensor, {});
        EXPECT_TRUE(matches(result, expected));
      });

      const DType wider = promote_types(result.dtype(), random_dtype());
      const Tensor out = sample(expected.shape, wider).tensor;
      meaning.op(context, a.tensor, b.tensor, out);
      EXPECT_TRUE(matches(out, array_of(result)));
    }
  }
}

TEST_P(ElementwiseTest, UnaryOpsMatchTheReference) {
  for (const auto& meaning : kUnaryOps) {
    for (const DType dtype : kAllDtypes) {
      if (kind_of(dtype) < meaning.lowest) continue;
      SCOPED_TRACE(std::string(meaning.name) + " of " + std::string(name_of(dtype)));
      const Sample x = sample(random_shape(), dtype, true);
      const Array expected = reference::map({x.array}, meaning.function);
      for_each_simd_target(
          device, [&] { EXPECT_TRUE(matches(meaning.op(context, x.tensor, {}), expected)); });
    }
  }
}

TEST_P(ElementwiseTest, WhereChoosesAmongTensorsAndNumbers) {
  const auto choose = [](const Numbers& x) { return x[0] != Number() ? x[1] : x[2]; };
  for (const DType dtype : kAllDtypes) {
    const Dims shape = random_shape();
    const Sample condition = sample(narrowed(shape), kBool);
    const Sample a = sample(narrowed(shape), dtype, true);
    const Sample b = sample(narrowed(shape), random_dtype());
    EXPECT_TRUE(matches(where(context, condition.tensor, a.tensor, b.tensor),
                        reference::map({condition.array, a.array, b.array}, choose)));
    EXPECT_TRUE(matches(where(context, condition.tensor, a.tensor, 3),
                        reference::map({condition.array, a.array, {{}, {3}}}, choose)));
  }
}

TEST_P(ElementwiseTest, EveryCastMatchesTheReference) {
  for (const DType from : kAllDtypes) {
    const Sample x = sample({3, 23}, from);
    for (const DType to : kAllDtypes) {
      if (kind_of(from) == DTypeKind::kComplex && !can_cast(from, to) && to != kBool) {
        EXPECT_ERROR(TypeError, "imaginary part", astype(context, x.tensor, to));
      } else {
        EXPECT_TRUE(matches(astype(context, x.tensor, to), x.array)) << name_of(from);
      }
    }
  }
  EXPECT_TRUE(matches(astype(context, vector_of({NAN, 1e30, -INFINITY}), kInt64),
                      {{3}, {0, INT64_MAX, INT64_MIN}}));
}

TEST_P(ElementwiseTest, CrossedOperandsOfManyTilesAgree) {
  const int64_t side = device == cpu() ? 203 : 45;
  for (const DType dtype : {kUInt8, kBFloat16, kFloat32, kFloat64, kComplex128}) {
    const Array x = sample({side, side}, dtype).array;
    Array expected = x;
    for (int64_t i = 0; i < side * side; ++i) {
      expected.values[i] += x.values[i % side * side + i / side];
    }
    const Tensor tensor = tensor_of(x, dtype);
    const auto run = [&] { return add(context, tensor, tensor.transpose()); };
    for_each_simd_target(device, [&] { EXPECT_TRUE(matches(run(), expected)); });
    same_bits_every_way(device, run);
    add(context, tensor, tensor.transpose(), tensor);
    EXPECT_TRUE(matches(tensor, expected));
  }
}

TEST_P(ElementwiseTest, AnOverlappingOutGetsWhatACopyWould) {
  const Tensor v = vector_of(Numbers(8, 1));
  const Tensor later = v.slice(0, {2, {}, 2});
  add(context, later, v.slice(0, {{}, -2, 2}), later);
  EXPECT_TRUE(matches(v, {{8}, {1, 1, 2, 1, 2, 1, 2, 1}}));
  copy_to(context, v.slice(0, {{}, {}, -1}), v);
  EXPECT_TRUE(matches(v, {{8}, {1, 2, 1, 2, 1, 2, 1, 1}}));
  subtract(context, v, v.select(0, 0), v);
  EXPECT_TRUE(matches(v, {{8}, {0, 1, 0, 1, 0, 1, 0, 0}}));
}

TEST_P(ElementwiseTest, NumbersAndTensorsWithoutAxesDoNotWiden) {
  const Tensor bytes = vector_of({100}, kInt8);
  EXPECT_TRUE(matches(add(context, bytes, 1000), {{1}, {76}}));
  EXPECT_TRUE(matches(add(context, bytes, bytes, vector_of({0}, kInt32)), {{1}, {-56}}));
  EXPECT_TRUE(matches(less(context, bytes, 1000), {{1}, {1}}));
  EXPECT_EQ(add(context, bytes, 2.5).dtype(), kFloat32);

  const Tensor half = vector_of({0.1}, kFloat16);
  const Tensor on_host = Tensor::from_values(Context(), std::array{65536.0}, {});
  EXPECT_TRUE(matches(multiply(context, on_host, half), {{1}, {6552}}));
  EXPECT_EQ(multiply(context, on_host, half).dtype(), kFloat16);
  EXPECT_TRUE(matches(equal(context, half, 0.1), {{1}, {1}}));
  EXPECT_EQ(add(context, half, std::complex(0.0, 1.0)).dtype(), kComplex64);
}

TEST_P(ElementwiseTest, AResultLiesAsItsFirstOperandDoes) {
  const Tensor x = Tensor::zeros(context, {3, 4}, kFloat32).transpose();
  const Tensor y = Tensor::zeros(context, {4, 3}, kFloat32);
  EXPECT_EQ(greater(context, x, y).strides(), x.strides());
  EXPECT_EQ(add(context, y, x).strides(), y.strides());
  EXPECT_EQ(add(context, y.select(0, 0), x).strides(), x.strides());
}

TEST_P(ElementwiseTest, BadArgumentsAreNamedAndChangeNothing) {
  const Tensor x = vector_of({1, 2, 3});
  const Tensor flags = vector_of({1, 0, 1}, kBool);
  EXPECT_ERROR(ValueError, "add: b must broadcast with shape [3], got [2]",
               add(context, x, vector_of({1, 2}), x));
  EXPECT_ERROR(ValueError, "out must have shape [], got [3]", add(context, 1, 2, x));
  EXPECT_ERROR(ValueError, "out is read-only", add(context, x, x, x.as_read_only()));
  EXPECT_ERROR(ValueError, "share memory", add(context, x, x, x.as_strided({3}, {0})));
  EXPECT_ERROR(TypeError, "out must be complex64 or of a higher kind, got float32",
               add(context, x, std::complex(0.0, 1.0), x));
  EXPECT_ERROR(TypeError, "less: a and b must be real", less(context, x, std::complex(0.0, 1.0)));
  EXPECT_ERROR(TypeError, "both bool", subtract(context, flags, flags));
  EXPECT_ERROR(TypeError, "condition must be bool, got float32", where(context, x, x, x));
  if (device != cpu()) {
    EXPECT_ERROR(ValueError, "b must be on cuda", add(context, x, x.to(Context())));
  }
  EXPECT_TRUE(matches(x, {{3}, {1, 2, 3}}));
}

TEST_P(ElementwiseTest, PrintsColumnsAndOnlyTheEdgesOfMuch) {
  const std::string ending = "dtype=float32, device='" + std::string(device.name()) + "')";
  EXPECT_EQ(to_string(tensor_of({{2, 2}, {1, -2.5, 30, -NAN}})),
            "Tensor([[   1, -2.5],\n        [  30,  nan]], " + ending);
  EXPECT_EQ(to_string(vector_of({7}).broadcast_to({int64_t{1} << 40})),
            "Tensor([7, 7, 7, ..., 7, 7, 7], shape=(1099511627776,), " + ending);
}

SKERRY_TEST_ON(places(), ElementwiseTest);

}  // namespace
}  // namespace skerry::testing
