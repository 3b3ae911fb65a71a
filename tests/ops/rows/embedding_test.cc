#include "skerry/rows/embedding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ops/rows/fixture.h"
#include "skerry/dense/copy.h"

namespace skerry::testing {
namespace {

using SelectedRowsTest = RowsFixture;

TEST_P(SelectedRowsTest, WorkedExample) {
  const SelectedRows x(context, ids({3, 1, 3}), upload(context, {1, 2, 3, 4, 5, 6}, {3, 2}), 4);
  EXPECT_FALSE(x.is_merged());
  EXPECT_THAT(shape(x).to_vector<int32_t>(), ElementsAre(3, 2));
  EXPECT_THAT(shape64(x).to_vector<int64_t>(), ElementsAre(3, 2));
  expect_rows(merge(context, x), {2, {{1, {3, 4}}, {3, {6, 8}}}});
  EXPECT_THAT(download(to_dense(context, x)), ElementsAre(0, 0, 3, 4, 0, 0, 6, 8));
  const SelectedRows y(context, ids({0, 1}), upload(context, {1, 1, -3, -4}, {2, 2}), 4);
  EXPECT_TRUE(y.is_merged());
  expect_rows(add(context, x, y), {2, {{0, {1, 1}}, {1, {0, 0}}, {3, {6, 8}}}});
}

TEST_P(SelectedRowsTest, MatchesTheReference) {
  for_each_format([&](DType dtype, int64_t width) {
    const Dims rows = random_ids(400, 6);  // The first rows then have whole chunks.
    const Values values = random_values(random, 400 * width, dtype);
    const SelectedRows x(context, upload_indices(context, rows, {400}),
                         matrix(values, {400, width}, dtype), 9);
    const reference::RowMap expected = reference::merge(rows, values, width);
    expect_rows(merge(context, x), expected);
    EXPECT_TRUE(is_close(to_dense(context, x), expected.dense(9)));
  });
}

TEST_P(SelectedRowsTest, LongSumsAreAccurateAndRepeat) {
  const int64_t count = device == cpu() ? 300'000 : 17'000;
  Dims rows(count, 5);
  std::ranges::copy(random_ids(count / 50, 900), rows.begin());
  const Values values(count, 0.1F);
  const SelectedRows x(context, ids(rows), upload(context, values, {count}), 900);
  EXPECT_TRUE(is_close(same_bits_every_way(device, [&] { return merge(context, x).values(); }),
                       reference::merge(rows, values, 1).values()));
}

TEST_P(SelectedRowsTest, TakesAnyHeightAnyRankAndNoRows) {
  const SelectedRows tall(context, ids({INT64_MAX - 1, int64_t{1} << 32, 0, INT64_MAX - 1}),
                          upload(context, {1, 2, 3, 4}, {4, 1, 1}), INT64_MAX);
  expect_rows(merge(context, tall), {1, {{0, {3}}, {int64_t{1} << 32, {2}}, {INT64_MAX - 1, {5}}}});
  EXPECT_THAT(merge(context, tall).dense_shape(), ElementsAre(INT64_MAX, 1, 1));
  EXPECT_THROW(to_dense(context, tall), MemoryError);

  const SelectedRows none(context, ids({}), upload(context, {}, {0, 2}), 2);
  EXPECT_THAT(add(context, none, none).dense_shape(), ElementsAre(2, 2));
  EXPECT_THAT(download(to_dense(context, none)), ElementsAre(0, 0, 0, 0));
  const SelectedRows thin(context, ids({1, 1}), upload(context, {}, {2, 0}), 2);
  EXPECT_THAT(merge(context, thin).values().shape(), ElementsAre(1, 0));
}

TEST_P(SelectedRowsTest, RefusesBadArguments) {
  const Tensor values = upload(context, {1, 2}, {2});
  EXPECT_ERROR(IndexError, "SelectedRows: rows must be in [0, 4), got 4 at position 1",
               SelectedRows(context, ids({0, 4}), values, 4));
  EXPECT_ERROR(IndexError, "got -1 at position 0", SelectedRows(context, ids({-1, 9}), values, 4));
  EXPECT_ERROR(ValueError, "a row for each of the 1", SelectedRows(context, ids({0}), values, 4));
  EXPECT_ERROR(TypeError, "rows must be int32 or int64", SelectedRows(context, values, values, 4));
  EXPECT_ERROR(ValueError, "b must have the dense shape [4], got [5]",
               add(context, SelectedRows(context, ids({0, 1}), values, 4),
                   SelectedRows(context, ids({0, 1}), values, 5)));
}

TEST_P(SelectedRowsTest, PredicatesAndScalingKeepTheRows) {
  const auto flags = [&](const SelectedRows& x) {
    EXPECT_THAT(download_indices(x.rows()), ElementsAre(3, 1, 3, 0));
    return download(astype(context, x.values(), DType::kFloat32));
  };
  for (const DType dtype : kRealDtypes) {
    const Tensor values = upload(context, {INFINITY, -INFINITY, NAN, 1}, {4}, dtype);
    const SelectedRows x(context, ids({3, 1, 3, 0}), values, 4);
    EXPECT_THAT(flags(isinf(context, x)), ElementsAre(1, 1, 0, 0));
    EXPECT_THAT(flags(isnan(context, x)), ElementsAre(0, 0, 1, 0));
    EXPECT_THAT(flags(isfinite(context, x)), ElementsAre(0, 0, 0, 1));
    EXPECT_THAT(flags(scale(context, x, -2)),
                ElementsAre(-INFINITY, INFINITY, ::testing::IsNan(), -2));
  }
}

using ByteRowsTest = RowsFixture;

TEST_P(ByteRowsTest, AreSummedAsTheFloatsThatTheyStandFor) {
  constexpr int64_t kHeight = 5;
  for (const int64_t width : {3, 64, 77}) {
    std::vector<uint8_t> bytes;
    Values decoded;
    for (int row = 0; row < kHeight; ++row) {
      const std::array coding{0.125F * static_cast<float>(row), -3.5F};
      for (int64_t i = 0; i < width; ++i) {
        bytes.push_back(static_cast<uint8_t>(random_int(random, 0, 255)));
        decoded.push_back(static_cast<float>(bytes.back()) * coding[0] + coding[1]);
      }
      std::ranges::copy(std::bit_cast<std::array<uint8_t, 8>>(coding), std::back_inserter(bytes));
    }
    const Tensor codes = Tensor::from_values(context, bytes, {kHeight, width + 8});
    const Tensor list = ids(random_ids(140, kHeight));
    const EmbeddingBagOptions options{.offsets = ids({0, 0, 3}), .padding_idx = 1};
    const Tensor floats = upload(context, decoded, {kHeight, width}, DType::kFloat64);
    for_each_simd_target(device, [&] {
      EXPECT_TRUE(is_close(embedding_bag(context, list, codes, options),
                           download(embedding_bag(context, list, floats, options))));
    });
  }
}

SKERRY_TEST_ON(places(), ByteRowsTest);
SKERRY_TEST_ON(places(), SelectedRowsTest);

using EmbeddingTest = RowsFixture;

TEST_P(EmbeddingTest, MatchesTheReference) {
  for_each_format([&](DType dtype, int64_t width) {
    const Dims list = random_ids(24, 11);
    const Values table = random_values(random, 11 * width, dtype);
    const Values grad = random_values(random, 24 * width, dtype);
    const Tensor index = upload_indices(context, list, {4, 6});
    reference::RowMap looked_up{width};
    for (int64_t k = 0; k < 24; ++k) looked_up.add(k, 1, table, list[k]);
    const Tensor out = embedding(context, index, matrix(table, {11, width}, dtype));
    EXPECT_THAT(out.shape(), ElementsAre(4, 6, width));
    EXPECT_EQ(download(out), looked_up.values());

    reference::RowMap expected = reference::merge(list, grad, width);
    expected.rows.erase(1);
    expect_rows(embedding_backward(context, matrix(grad, {4, 6, width}, dtype), index, 11,
                                   {.padding_idx = -10}),
                expected);
  });
}

TEST_P(EmbeddingTest, BagsMatchTheReference) {
  int round = 0;
  for_each_format([&](DType dtype, int64_t width) {
    const int kind = round++ % 4;
    reference::Bags bags{random_ids(170, 12), {0, 0, 3, 4, 4, 160, 170, 170}, kind < 2};
    EmbeddingBagOptions options{.offsets = ids(bags.starts),
                                .mode = bags.mean ? BagMode::kMean : BagMode::kSum,
                                .include_last_offset = true};
    if (kind % 2 == 1) options.padding_idx = bags.padding = bags.ids[3];
    if (kind == 3) {
      bags.weights = random_values(random, 170, dtype);
      options.per_sample_weights = matrix(bags.weights, {170}, dtype);
    }
    const Values table = random_values(random, 12 * width, dtype);
    const Values grad = random_values(random, 7 * width, dtype);
    const Tensor weight = matrix(table, {12, width}, dtype);
    const Tensor dy = matrix(grad, {7, width}, dtype);
    const Tensor list = ids(bags.ids);
    const reference::BagResults expected = reference::embedding_bag(bags, table, width, grad);
    EXPECT_TRUE(is_close(embedding_bag(context, list, weight, options), expected.out));
    expect_rows(embedding_bag_backward(context, dy, list, 12, options), expected.grad_table);
    if (kind != 3) return;
    EXPECT_TRUE(is_close(per_sample_weights_backward(context, dy, list, weight, options),
                         expected.grad_weights));
  });
}

TEST_P(EmbeddingTest, BagsGoToAnyOut) {
  const Tensor list = upload_indices(context, {1, 1, 0, 1}, {2, 2});
  const Tensor table = upload(context, {1, 2, 10, 20}, {2, 2});
  const EmbeddingBagOptions sum{.mode = BagMode::kSum};
  const Tensor wide = upload(context, {7, 7, 7, 7, 7, 7}, {2, 3});
  embedding_bag(context, list, table, sum, wide.slice(1, {1, 3}));
  EXPECT_THAT(download(wide), ElementsAre(7, 20, 40, 7, 11, 22));
  embedding_bag(context, list, table, sum, wide.slice(1, {0, 2}).transpose());
  EXPECT_THAT(download(wide), ElementsAre(20, 11, 40, 40, 22, 22));
  EXPECT_ERROR(ValueError, "out must have shape", embedding_bag(context, list, table, sum, wide));
  EXPECT_THAT(download(embedding_bag(context, list, table, sum, table)),
              ElementsAre(20, 40, 11, 22));
}

TEST_P(EmbeddingTest, EmptyBagsGiveZerosAnywhere) {
  const EmbeddingBagOptions options{.offsets = ids({0, 0, 2})};
  EXPECT_THAT(
      download(embedding_bag(context, ids({0, 1}), upload(context, {1, 3}, {2, 1}), options)),
      ElementsAre(0, 2, 0));
  expect_rows(
      embedding_bag_backward(context, upload(context, {1, 1, 1}, {3, 1}), ids({0, 1}), 2, options),
      {1, {{0, {0.5}}, {1, {0.5}}}});
}

TEST_P(EmbeddingTest, PaddingReachesNoBagAndGetsNoGradient) {
  const Tensor list = upload_indices(context, {0, 1, 0, 0}, {2, 2});
  const Tensor weight = upload(context, {NAN, 3}, {2, 1});
  EXPECT_THAT(download(embedding_bag(context, list, weight, {.padding_idx = 0})),
              ElementsAre(3, 0));
  expect_rows(embedding_backward(context, weight, ids({0, 0}), 2, {.padding_idx = 0}), {1});
}

TEST_P(EmbeddingTest, RefusesBadIdsAndOffsets) {
  const Tensor weight = upload(context, {1, 3}, {2, 1});
  const auto with_offsets = [&](const Dims& offsets, bool has_last = false) {
    embedding_bag(context, ids({0, 1}), weight,
                  {.offsets = ids(offsets), .include_last_offset = has_last});
  };
  EXPECT_ERROR(IndexError, "embedding: ids must be in [0, 2), got 2 at position 1",
               embedding(context, ids({1, 2}), weight));
  EXPECT_ERROR(IndexError, "got -1", embedding_backward(context, weight, ids({1, -1}), 2));
  EXPECT_ERROR(IndexError, "padding_idx must be in [-2, 2), got 2",
               embedding_backward(context, weight, ids({1, 1}), 2, {.padding_idx = 2}));
  EXPECT_ERROR(IndexError, "got 1 at position 0", with_offsets({1}));
  EXPECT_ERROR(IndexError, "got 1 at position 2", with_offsets({0, 2, 1}));
  EXPECT_ERROR(IndexError, "at most the 2 ids, got 3 at position 1", with_offsets({0, 3}));
  EXPECT_ERROR(IndexError, "exactly the 2 ids, got 1 at position 1", with_offsets({0, 1}, true));
  EXPECT_ERROR(ValueError, "offsets must start with 0, but is empty", with_offsets({}));
}

SKERRY_TEST_ON(places(), EmbeddingTest);

}  // namespace
}  // namespace skerry::testing
