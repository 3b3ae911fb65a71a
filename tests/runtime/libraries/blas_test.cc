#include "skerry/runtime/blas.h"

#include <unistd.h>

#include <string>
#include <thread>

#include "arrays.h"
#include "skerry/runtime/diagnostics.h"
#include "skerry/runtime/operation.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using blas::Transpose;
using enum Transpose;

/// Stored matrices with NaN between their rows and between each other.
struct Padded {
  Padded(int64_t count, int64_t op_rows, int64_t op_columns, Transpose how, bool real, int seed)
      : transpose(how),
        rows(how == kNo ? op_rows : op_columns),
        columns(how == kNo ? op_columns : op_rows),
        row_stride(columns + seed),
        batch_stride(rows * row_stride + 1),
        values(noise(count * batch_stride, real, seed)) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t place = i % batch_stride;
      if (place == batch_stride - 1 || place % row_stride >= columns) values[i] = kNan;
    }
  }

  Wide op(int64_t item, int64_t i, int64_t j) const {
    if (transpose != kNo) std::swap(i, j);
    const Wide value = values[item * batch_stride + i * row_stride + j];
    return transpose == kConjugate ? std::conj(value) : value;
  }

  Transpose transpose;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t batch_stride;
  Values values;
};

enum class Routine : uint8_t { kGemv, kGemm, kBatched };

struct ProductCase {
  Routine routine;
  int64_t m;
  int64_t n;
  int64_t k;
  Transpose transpose_a = kNo;
  Transpose transpose_b = kNo;
  Wide alpha = {1.5, -0.5};
  Wide beta = {-0.75, 0.25};
  int64_t count = 1;
};

Values reference_product(const ProductCase& test, const Padded& a, const Padded& b,
                         const Padded& c) {
  Values result = c.values;
  for (int64_t item = 0; item < test.count; ++item) {
    for (int64_t i = 0; i < test.m; ++i) {
      for (int64_t j = 0; j < test.n; ++j) {
        Wide sum = 0;
        for (int64_t l = 0; l < test.k && test.alpha != 0.0; ++l) {
          sum += a.op(item, i, l) * b.op(item, l, j);
        }
        result[item * c.batch_stride + i * c.row_stride + j] =
            test.alpha * sum + (test.beta == 0.0 ? 0 : test.beta * c.op(item, i, j));
      }
    }
  }
  return result;
}

/// In units of the tolerance. Whatever must not be read is NaN.
template <class T>
double product_error(const Stream& stream, ProductCase test) {
  constexpr bool kReal = std::is_floating_point_v<T>;
  const T alpha = narrow<T>(test.alpha);
  const T beta = narrow<T>(test.beta);
  test.alpha = alpha;
  test.beta = beta;
  Padded a(test.count, test.m, test.k, test.transpose_a, kReal, 1);
  const Padded b(test.count, test.k, test.n, test.transpose_b, kReal, 2);
  Padded c(test.count, test.m, test.n, kNo, kReal, 3);
  if (alpha == T{0}) a.values.assign(a.values.size(), kNan);
  if (beta == T{0}) c.values.assign(c.values.size(), kNan);

  const Buffer<T> a_buffer = upload<T>(stream, a.values);
  const Buffer<T> b_buffer = upload<T>(stream, b.values);
  Buffer<T> c_buffer = upload<T>(stream, c.values);
  const blas::Matrix<const T> left{a_buffer, a.rows, a.columns, a.row_stride};
  const blas::Matrix<const T> right{b_buffer, b.rows, b.columns, b.row_stride};
  const blas::Matrix<T> out{c_buffer, c.rows, c.columns, c.row_stride};
  if (test.routine == Routine::kGemv) {
    blas::gemv(stream, test.transpose_a, alpha, left, {b_buffer, b.rows, b.row_stride}, beta,
               {c_buffer, c.rows, c.row_stride});
  } else if (test.routine == Routine::kGemm) {
    blas::gemm(stream, test.transpose_a, test.transpose_b, alpha, left, right, beta, out);
  } else {
    blas::gemm_batched(stream, test.transpose_a, test.transpose_b, alpha, left, right, beta, out,
                       {test.count, a.batch_stride, b.batch_stride, c.batch_stride});
  }
  return relative_error(download(c_buffer), reference_product(test, a, b, c)) / kTolerance<T>;
}

void expect_product(const Stream& stream, const ProductCase& test) {
  SCOPED_TRACE(::testing::Message() << test.count << " of " << test.m << " x " << test.n << " x "
                                    << test.k << ", transposes " << int(test.transpose_a)
                                    << int(test.transpose_b) << ", beta " << test.beta);
  EXPECT_LE(product_error<float>(stream, test), 1);
  EXPECT_LE(product_error<double>(stream, test), 1);
  EXPECT_LE(product_error<std::complex<float>>(stream, test), 1);
  EXPECT_LE(product_error<std::complex<double>>(stream, test), 1);
}

/// Large enough to be cut into tiles.
constexpr ProductCase kTiled{Routine::kGemm, 83, 91, 71};

using BlasTest = OnDevice;
SKERRY_TEST_ON(library_places(), BlasTest);

TEST_P(BlasTest, MatchesTheReference) {
  for (const Wide beta : {Wide(0), Wide(-0.75, 0.25)}) {
    for (const Transpose a : {kNo, kYes, kConjugate}) {
      expect_product(stream, {Routine::kGemv, 13, 1, 7, a, kNo, {2, 1}, beta});
      for (const Transpose b : {kNo, kYes, kConjugate}) {
        expect_product(stream, {Routine::kGemm, 5, 19, 11, a, b, {2, 1}, beta});
        expect_product(stream, {Routine::kGemm, 1, 3, 1, a, b, {2, 1}, beta});
        expect_product(stream, {Routine::kBatched, 7, 3, 9, a, b, {2, 1}, beta, 5});
        expect_product(stream, {Routine::kBatched, 4, 1, 6, a, b, {2, 1}, beta, 3});
      }
    }
  }
}

TEST_P(BlasTest, IsRightWhenCutIntoTiles) {
  const ThreadCount threads(4);
  expect_product(stream, kTiled);
  expect_product(stream, {Routine::kBatched, 70, 67, 59, kConjugate, kYes, 1, 0, 2});
  for (const Transpose a : {kNo, kConjugate})
    expect_product(stream, {Routine::kGemv, 531, 1, 503, a});
}

TEST_P(BlasTest, TakesFewVectorsOnEitherSideInEveryLayout) {
  for (const Transpose a : {kNo, kYes, kConjugate}) {
    for (const Transpose b : {kNo, kYes}) {
      expect_product(stream, {Routine::kBatched, 37, 3, 41, a, b, {2, 1}, {-0.75, 0.25}, 2});
      expect_product(stream, {Routine::kGemm, 2, 1030, 9, a, b});
      expect_product(stream, {Routine::kGemm, 5, 1, 2100, a, b});
    }
  }
}

TEST_P(BlasTest, SharesAnInputAndInterleavesOutputs) {
  const Buffer<float> a = upload<float>(stream, {1, 2});
  const Buffer<float> b = upload<float>(stream, {3, 4, 5});
  Buffer<float> c(stream, 6);
  blas::gemm_batched(stream, kNo, kNo, 1.0F, {a, 2, 1}, {b, 1, 1}, 0.0F, {c, 2, 1, 3},
                     {3, 0, 1, 1});
  EXPECT_EQ(to_host(c), (std::vector<float>{3, 4, 5, 6, 8, 10}));
}

TEST_P(BlasTest, IsSafeFromManyThreadsAndStreams) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      const Stream own = i % 2 == 0 ? Stream(device) : stream;
      for (int round = 0; round < 2; ++round) EXPECT_LE(product_error<float>(own, kTiled), 1);
    });
  }
}

// These never reach a vendor's library, so they run on the emulator too.
using BlasFrontTest = OnDevice;
SKERRY_TEST_ON(places(), BlasFrontTest);

TEST_P(BlasFrontTest, AnEmptySumStillAppliesBeta) {
  for (const Wide beta : {Wide(0), Wide(1), Wide(-2, 0.5)}) {
    expect_product(stream, {Routine::kGemv, 5, 1, 0, kYes, kNo, 1, beta});
    expect_product(stream, {Routine::kBatched, 5, 3, 0, kNo, kNo, 1, beta, 2});
    expect_product(stream, {Routine::kGemm, 5, 3, 4, kNo, kNo, 0, beta});
  }
  expect_product(stream, {Routine::kGemm, 0, 3, 4});
  expect_product(stream, {Routine::kBatched, 2, 3, 4, kNo, kNo, 1, 0, 0});
}

TEST_P(BlasFrontTest, RefusesBadArguments) {
  Buffer<float> memory(stream, 36);
  const BufferView<float> a = memory.subview(0, 12);
  const BufferView<float> b = memory.subview(12, 12);
  const BufferView<float> c = memory.subview(24, 12);
  const auto gemm = [&](const blas::Matrix<const float>& left, const blas::Matrix<float>& out,
                        const blas::Batch& batch = {}) {
    blas::gemm_batched(stream, kNo, kNo, 1.0F, left, {b, 3, 2}, 0.0F, out, batch);
  };
  const auto gemv = [&](const blas::Vector<const float>& x, const blas::Vector<float>& y) {
    blas::gemv(stream, kYes, 1.0F, {a, 2, 3}, x, 0.0F, y);
  };
  const auto refused = [](const char* text, FunctionRef<void()> call) {
    EXPECT_ERROR(ValueError, text, call());
  };
  const int64_t huge = int64_t{1} << 62;
  refused("op(a) is [2, 4], op(b) is [3, 2] and c is [2, 2]", [&] { gemm({a, 2, 4}, {c, 2, 2}); });
  refused("c is [3, 2]", [&] { gemm({a, 2, 3}, {c, 3, 2}); });
  refused("a.rows must be from 0 to 2147483647, got -2", [&] { gemm({a, -2, 3}, {c, 2, 2}); });
  refused("got 2147483648", [&] { gemm({a, 1, 3, int64_t{1} << 31}, {c, 1, 2}); });
  refused("c.row_stride must be from 2", [&] { gemm({a, 2, 3}, {c, 2, 2, 1}); });
  refused("needs 13 elements, got 12", [&] { gemm({a, 2, 3, 10}, {c, 2, 2}); });
  refused("c overlaps a", [&] { gemm({a, 2, 3}, {a.subview(5, 4), 2, 2}); });
  refused("c overlaps b", [&] { gemm({a, 2, 3}, {b, 2, 2}); });
  refused("c may overlap itself", [&] { gemm({a, 2, 3}, {c, 2, 2}, {2, 0, 0, 3}); });
  refused("batch.count must be", [&] { gemm({a, 2, 3}, {c, 2, 2}, {-1}); });
  refused("batch.b_stride must not be negative",
          [&] { gemm({a, 2, 3}, {c, 2, 2}, {2, 0, -1, 4}); });
  refused("more than 64 bits", [&] { gemm({a, 2, 3}, {c, 2, 2}, {3, huge, 0, 4}); });
  refused("gemv: x.stride must be from 1", [&] { gemv({b, 2, 0}, {c, 3}); });
  refused("op(x) is [12, 1]", [&] { gemv({b}, {c, 3}); });
  if (device != cpu()) {
    std::vector<float> host(3);
    refused("y is on cpu", [&] { gemv({b, 2}, {host}); });
    if (!SKERRY_HAS_VENDOR_LIBRARIES) {
      EXPECT_ERROR(DeviceError, "gemv: cuBLAS needs a build with", gemv({b, 2}, {c, 3}));
    }
  }
}

TEST(Blas, IsSeenByTheRaceCheck) {
  std::vector<float> a{2};
  std::vector<float> c{0};
  const Stream writer(cpu());
  const Stream reader(cpu());
  set_race_check(true);
  blas::gemm(writer, kNo, kNo, 1.0F, {a, 1, 1}, {a, 1, 1}, 0.0F, {c, 1, 1});
  const Operation read(reader, "read", std::array{Access{a.data(), 4}, Access{c.data(), 4}});
  const std::vector<Race> races = take_races();
  writer.synchronize();
  set_race_check(false);
  ASSERT_EQ(races.size(), 1U);
  EXPECT_EQ(races[0].earlier.operation, "gemm");
  EXPECT_EQ(races[0].data, c.data());
}

TEST(Blas, WorksInAForkedChild) {
  const ThreadCount threads(4);
  ASSERT_LE(product_error<float>(cpu().default_stream(), kTiled), 1);
  GTEST_FLAG_SET(death_test_style, "fast");
  const auto in_child = [] {
    alarm(60);
    _exit(product_error<float>(cpu().default_stream(), {Routine::kGemm, 130, 130, 130}) <= 1 ? 0
                                                                                             : 1);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace skerry::testing
