#include "skerry/dense/linalg.h"

#include <cmath>
#include <vector>

#include "ops/dense/arrays.h"
#include "skerry/dense/promotion.h"
#include "skerry/runtime/parallel.h"
#include "support/library_places.h"

namespace skerry::testing {
namespace {

using enum DType;

constexpr std::array kLapackDtypes{kFloat32, kFloat64, kComplex64, kComplex128};

class LinalgTest : public DenseTest {
 protected:
  Tensor addr_of(DType dtype, Number m, Number x, Number y, const AddrOptions& options = {}) {
    return addr(context, tensor_of({{}, {m}}, dtype), vector_of({x}, dtype), vector_of({y}, dtype),
                options);
  }
};

TEST_P(LinalgTest, AddrMatchesTheReference) {
  for (int round = 0; round < 36; ++round) {
    const DType dtype = kAllDtypes[round % kAllDtypes.size()];
    const Dims shape{random_int(random, 0, 9), random_int(random, 0, 80)};
    const Sample m = sample(narrowed(shape), dtype);
    const Sample x = sample({shape[0]}, dtype);
    const Sample y = sample({shape[1]}, one_in(2) ? dtype : random_dtype());
    const DType common = promote_types(dtype, y.tensor.dtype());
    const int64_t beta = random_int(random, 0, 2);
    const Array expected = reference::map(
        {reference::cast(m.array, common), reference::cast({{shape[0], 1}, x.array.values}, common),
         reference::cast(y.array, common)},
        [&](const Numbers& at) { return Number(beta) * at[0] + Number(3) * at[1] * at[2]; });
    for_each_simd_target(device, [&] {
      const Tensor result = addr(context, m.tensor, x.tensor, y.tensor, {beta, 3});
      EXPECT_EQ(result.dtype(), common);
      EXPECT_TRUE(matches(result, expected, /*scale=*/itemsize(common) == 2 ? 0.1 : 500));
    });
  }
}

TEST_P(LinalgTest, AddrRoundsHalvesOnce) {
  EXPECT_TRUE(matches(addr_of(kFloat16, -60000, 300, 300), {{1, 1}, {30000}}));
  EXPECT_TRUE(matches(addr_of(kFloat16, 0, 512, 0x1p-6, {.alpha = 256}), {{1, 1}, {2048}}));
  EXPECT_TRUE(matches(addr_of(kFloat16, 0, 1024, 1024, {.alpha = 0x1p-26}), {{1, 1}, {0x1p-6}}));
  EXPECT_TRUE(matches(addr_of(kBFloat16, -288, 17, 17), {{1, 1}, {1}}));
}

TEST_P(LinalgTest, AddrRoundsAlikeInBodyAndTail) {
  for_each_simd_target(device, [&] {
    const Array result = array_of(
        addr(context, vector_of({-16785408}), vector_of({4097}), vector_of(Numbers(67, 4097))));
    EXPECT_THAT(result.values, ::testing::AnyOf(Numbers(67, 0), Numbers(67, 1)));
  });
}

TEST_P(LinalgTest, AddrIgnoresOnlyWhatBetaHides) {
  EXPECT_TRUE(matches(
      addr(context, vector_of({NAN, INFINITY}), vector_of({2}), vector_of({3, 4}), {.beta = 0}),
      {{1, 2}, {6, 8}}));
  EXPECT_TRUE(matches(addr_of(kFloat32, 1, INFINITY, 1, {.alpha = 0}), {{1, 1}, {NAN}}));
}

TEST_P(LinalgTest, AddrInPlaceMayReadItsOwnColumn) {
  const Tensor m = tensor_of({{2, 2}, {1, 2, 3, 4}});
  addr(context, m, m.select(1, 0), vector_of({1, 2}), {.out = m});
  EXPECT_TRUE(matches(m, {{2, 2}, {2, 4, 6, 10}}));
}

TEST_P(LinalgTest, AddrChecksItsCoefficients) {
  EXPECT_TRUE(matches(addr_of(kUInt8, 9, 2, 3, {.alpha = -1}), {{1, 1}, {3}}));
  EXPECT_ERROR(TypeError, "alpha must be an integer for a result of int32, got 2.0",
               addr_of(kInt32, 1, 1, 1, {.alpha = 2.0}));
  EXPECT_ERROR(TypeError, "other than a bool", addr_of(kFloat32, 1, 1, 1, {.beta = true}));
  EXPECT_ERROR(TypeError, "must be real", addr_of(kFloat32, 1, 1, 1, {std::complex(1.0, 1.0)}));
  EXPECT_ERROR(ValueError, "range of int8, got 200", addr_of(kInt8, 1, 1, 1, {.beta = 200}));
  EXPECT_ERROR(ValueError, "range of float16", addr_of(kFloat16, 1, 1, 1, {.beta = 1e5}));
}

TEST_P(LinalgTest, PivotsAreSwapsInOrder) {
  const Tensor pivots = tensor_of({{2, 3}, {3, 3, 3, 2, 1, 1}}, kInt32);
  EXPECT_TRUE(
      matches(linalg::unpack_pivots(context, scrambled(pivots), 3), {{2, 3}, {2, 0, 1, 2, 1, 0}}));
  EXPECT_TRUE(
      matches(linalg::unpack_pivots(context, vector_of({3, 3}, kInt32), 3), {{3}, {2, 0, 1}}));
  EXPECT_TRUE(matches(linalg::unpack_pivots(context, vector_of({}, kInt32), 2), {{2}, {0, 1}}));
}

TEST_P(LinalgTest, BadPivotsAreRefused) {
  const Tensor lu = Tensor::zeros(context, {3, 3}, kFloat32);
  const auto unpack = [&](const Numbers& pivots, DType dtype = kInt32) {
    return linalg::lu_unpack(context, lu, vector_of(pivots, dtype));
  };
  EXPECT_ERROR(IndexError, "pivots[1] is 0, but must be from 1 to 3", unpack({1, 0, 3}));
  EXPECT_ERROR(IndexError, "pivots[2] is 4", unpack({1, 2, 4}));
  EXPECT_ERROR(ValueError, "pivots must have shape [3], got [2]", unpack({1, 2}));
  EXPECT_ERROR(ValueError, "got [0]", unpack({}));
  EXPECT_ERROR(TypeError, "pivots must be int32", unpack({1, 2, 3}, kInt64));
  EXPECT_ERROR(IndexError, "lu_solve: pivots[0] is -1",
               linalg::lu_solve(context, lu, vector_of({-1, 2, 3}, kInt32), lu));
}

// The CPU factors, since the emulator cannot.
TEST_P(LinalgTest, UnpackedFactorsMultiplyToTheMatrix) {
  for (const DType dtype : kLapackDtypes) {
    for (const Dims& shape : {Dims{2, 7, 7}, Dims{9, 4}, Dims{2, 1, 3, 8}, Dims{2, 0, 3}}) {
      const Sample a = sample(shape, dtype);
      const auto factors = linalg::lu_factor(Context(), a.tensor.to(Context()));
      const auto [p, l, u] = linalg::lu_unpack(context, scrambled(factors.lu.to(context)),
                                               scrambled(factors.pivots.to(context)));
      EXPECT_TRUE(matches(
          a.tensor, reference::matmul(array_of(p), reference::matmul(array_of(l), array_of(u))),
          /*scale=*/10));
    }
  }
}

SKERRY_TEST_ON(places(), LinalgTest);

class VendorLinalgTest : public DenseTest {};

TEST_P(VendorLinalgTest, MatmulMatchesTheReference) {
  for (int round = 0; round < 48; ++round) {
    const Dims batch(random_int(random, 0, 2), 2);
    const int64_t depth = random_int(random, 0, 9);
    const auto draw = [&](int64_t rows, int64_t columns) {
      Dims shape = narrowed(batch);
      shape.insert(shape.end(), {rows, columns});
      return sample(shape, kAllDtypes[kAllDtypes.size() - 1 - round % 6]);
    };
    const Sample a = draw(random_int(random, 0, 6), depth);
    const Sample b = draw(depth, random_int(random, 1, 6));
    const Array expected = reference::matmul(a.array, b.array);
    EXPECT_TRUE(matches(matmul(context, a.tensor, b.tensor), expected, /*scale=*/30));
    const Tensor out = sample(expected.shape, a.tensor.dtype()).tensor;
    matmul(context, a.tensor, b.tensor, out);
    EXPECT_TRUE(matches(out, expected, /*scale=*/30));
  }
}

TEST_P(VendorLinalgTest, MatmulCrossesBlocksOfColumnsAndOfDepth) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kComplex64}) {
    for (const auto& [m, n, k] : {std::array<int64_t, 3>{11, 275, 9}, {9, 37, 259}}) {
      const Sample a = sample({2, m, k}, dtype);
      const Sample b = sample({k, n}, dtype);
      EXPECT_TRUE(matches(matmul(context, a.tensor, b.tensor), reference::matmul(a.array, b.array),
                          /*scale=*/300));
    }
  }
}

TEST_P(VendorLinalgTest, SolutionsLeaveSmallResiduals) {
  for (const DType dtype : kLapackDtypes) {
    const Sample a = sample({3, 1, 8, 8}, dtype);
    const Sample b = sample({2, 8, 5}, dtype);
    const auto factors = linalg::lu_factor(context, a.tensor);
    const Array x = array_of(linalg::lu_solve(context, factors.lu, factors.pivots, b.tensor));
    const auto size = static_cast<double>(reference::norm(x.values, INFINITY).real());
    EXPECT_TRUE(matches(b.tensor.broadcast_to({3, 2, 8, 5}), reference::matmul(a.array, x),
                        /*scale=*/30 * size));
  }
}

TEST_P(VendorLinalgTest, LargerSystemsAreSolvedInBlocksWithTheSameBits) {
  const int usual = get_num_threads();
  for (const DType dtype : kLapackDtypes) {
    for (const auto& [side, sides] : {std::pair<int64_t, int64_t>{17, 1}, {43, 19}, {197, 3}}) {
      const Sample a = sample({side, side}, dtype);
      const Sample b = sample({side, sides}, dtype);
      const auto solve = [&](int threads) {
        set_num_threads(threads);
        const auto factors = linalg::lu_factor(context, a.tensor);
        return array_of(linalg::lu_solve(context, factors.lu, factors.pivots, b.tensor));
      };
      const Array x = solve(1);
      const auto size = static_cast<double>(reference::norm(x.values, INFINITY).real());
      EXPECT_TRUE(matches(b.tensor, reference::matmul(a.array, x), 4.0 * side * size));
      EXPECT_TRUE(solve(3).values == x.values);
    }
  }
  set_num_threads(usual);
}

TEST_P(VendorLinalgTest, ASingularMatrixIsReportedWithItsPlace) {
  const Tensor a = tensor_of({{2, 2, 2}, {1, 0, 0, 1, 1, 2, 2, 4}});
  const auto factors = linalg::lu_factor_ex(context, a);
  EXPECT_TRUE(matches(factors.pivots, {{2, 2}, {1, 2, 2, 2}}));
  EXPECT_TRUE(matches(factors.info, {{2}, {0, 2}}));
  EXPECT_ERROR(ValueError, "a[1] is singular: pivot 2 of 2 is 0", linalg::lu_factor(context, a));
}

SKERRY_TEST_ON(library_places(), VendorLinalgTest);

}  // namespace
}  // namespace skerry::testing
