// Worked examples, and inputs on which other libraries have gone wrong.
#include <cstdlib>

#include "ops/conv/layers.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_dense.h"
#include "skerry/conv/sparse_max_pool.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class ConvCases : public OnDevice {
 protected:
  Tensor column(const Values& values, DType dtype = DType::kFloat32) {
    return upload(context, values, {std::ssize(values), 1}, dtype);
  }

  /// For one channel. Without values, all are 1.
  Tensor weight(const Rulebook& book, Values values = {}, DType dtype = DType::kFloat32) {
    Dims shape = book.kernel_size();
    int64_t offsets = 1;
    for (const int64_t size : shape) offsets *= size;
    values.resize(offsets, 1);
    shape.insert(shape.end(), {1, 1});
    return upload(context, values, shape, dtype);
  }

  Values convolve(const Values& features, const Rulebook& book, const Values& weights = {}) {
    return download(sparse_conv(context, column(features), weight(book, weights), book));
  }

  Tensor coords(const Sites& sites) { return upload_sites(context, sites); }

  const Dims grid{8, 8, 8};
};

TEST_P(ConvCases, WorkedExampleOnOneAxis) {
  const Tensor sites = upload_sites(context, {{0, 0}, {0, 1}, {0, 4}}, 1);
  const Values x{1, 2, 3};
  const Values w{1, 10, 100};
  const auto backward = [&](const Rulebook& book) {
    const auto grads =
        sparse_conv_backward(context, column({1, 1, 1}), column(x), weight(book, w), book);
    return std::vector{download(grads.features.value()), download(grads.weight.value())};
  };
  const Rulebook same = Rulebook::submanifold(context, sites, {5}, 3);
  EXPECT_THAT(convolve(x, same, w), ElementsAre(210, 21, 30));
  EXPECT_THAT(backward(same), ElementsAre(Values{11, 110, 10}, Values{1, 6, 2}));

  const Rulebook strided = Rulebook::regular(context, sites, {5}, 3, 2, 1);
  EXPECT_THAT(download_indices(strided.out_coords()), ElementsAre(0, 0, 0, 1, 0, 2));
  EXPECT_THAT(convolve(x, strided, w), ElementsAre(210, 2, 30));
  EXPECT_THAT(backward(strided), ElementsAre(Values{10, 101, 10}, Values{2, 4, 2}));
  EXPECT_THAT(convolve({210, 2, 30}, strided.inverse(context), w), ElementsAre(2100, 21002, 300));
  EXPECT_THAT(download(sparse_max_pool(context, column({-1, -2, -3}), strided)),
              ElementsAre(-1, -2, -3));
}

TEST_P(ConvCases, KernelOneReadsItsWeightLikeAnyOther) {
  const Rulebook book = Rulebook::submanifold(context, coords({{0, 0, 0, 0}}), grid, 1);
  const Tensor features = upload(context, {1, 10}, {1, 2});
  const Tensor memory = upload(context, {1, 2, 3, 4, 5, 6}, {1, 1, 1, 2, 3});
  EXPECT_THAT(download(sparse_conv(context, features, memory, book)), ElementsAre(41, 52, 63));
  const Tensor out_major = memory.as_strided({1, 1, 1, 2, 3}, {0, 0, 0, 1, 2});
  EXPECT_THAT(download(sparse_conv(context, features, out_major, book)), ElementsAre(21, 43, 65));
}

TEST_P(ConvCases, BiasIsAddedInEveryDtype) {
  const Rulebook book = Rulebook::submanifold(context, coords({{0, 1, 1, 1}}), grid, 3);
  for (const DType dtype : kRealDtypes) {
    EXPECT_THAT(download(sparse_conv(context, column({2}, dtype), weight(book, {}, dtype), book,
                                     {.bias = upload(context, {0.5}, {1}, dtype)})),
                ElementsAre(2.5));
  }
}

TEST_P(ConvCases, NoVoxels) {
  const Tensor features = Tensor::empty(context, {0, 4}, DType::kFloat32);
  const Tensor ones = upload(context, Values(27 * 4 * 4, 1), {3, 3, 3, 4, 4});
  const Rulebook strided = Rulebook::regular(context, coords({}), grid, 3, 2);
  for (const Rulebook& book :
       {Rulebook::submanifold(context, coords({}), grid, 3), strided, strided.inverse(context),
        Rulebook::transposed(context, coords({}), grid, 3, 2)}) {
    EXPECT_EQ(sparse_conv(context, features, ones, book).shape(), (Dims{0, 4}));
    EXPECT_EQ(sparse_max_pool(context, features, book).shape(), (Dims{0, 4}));
    const auto grads = sparse_conv_backward(context, features, features, ones, book);
    EXPECT_EQ(download(grads.weight.value()), Values(27 * 4 * 4, 0));
    EXPECT_EQ(download(grads.bias.value()), Values(4, 0));
  }
  EXPECT_EQ(download(sparse_to_dense(context, features, coords({}), grid, 1)), Values(4 * 512, 0));
}

TEST_P(ConvCases, AVoxelThatNoWindowCovers) {
  const Rulebook book = Rulebook::regular(context, coords({{0, 7, 0, 0}}), grid, 3, 2);
  EXPECT_TRUE(convolve({1}, book).empty());
  const auto grads = sparse_conv_backward(context, column({}), column({1}), weight(book), book);
  EXPECT_THAT(download(grads.features.value()), ElementsAre(0));
  EXPECT_EQ(download(grads.weight.value()), Values(27, 0));
  EXPECT_THAT(download(sparse_max_pool_backward(context, column({}), column({1}), book)),
              ElementsAre(0));

  const Rulebook back = book.inverse(context);
  EXPECT_THAT(download(sparse_conv(context, column({}), weight(back), back,
                                   {.bias = upload(context, {0.5}, {1})})),
              ElementsAre(0.5));
  EXPECT_THAT(download(sparse_max_pool(context, column({}), back)), ElementsAre(0));
}

TEST_P(ConvCases, GridVolumePast32Bits) {
  const Tensor sites = coords({{0, 0, 0, 0}, {0, 1024, 0, 0}, {0, 1024, 0, 1}});
  const Dims huge{2048, 2048, 2048};
  EXPECT_THAT(convolve({1, 10, 100}, Rulebook::submanifold(context, sites, huge, 3)),
              ElementsAre(1, 110, 110));
  const Rulebook strided = Rulebook::regular(context, sites, huge, 2, 2);
  EXPECT_THAT(download_indices(strided.out_coords()), ElementsAre(0, 0, 0, 0, 0, 512, 0, 0));
  EXPECT_THAT(convolve({1, 10, 100}, strided), ElementsAre(1, 110));
}

TEST_P(ConvCases, RepeatedCoordinates) {
  const Tensor sites = coords({{0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 2}});
  for (int run = 0; run < (device == cpu() ? 100 : 5); ++run) {
    ASSERT_THAT(convolve({1, 10, 100}, Rulebook::submanifold(context, sites, grid, 3)),
                ElementsAre(101, 110, 101));
  }
}

TEST_P(ConvCases, OutputRowsAscend) {
  const Rulebook book =
      Rulebook::regular(context, coords({{1, 0, 0, 0}, {0, 0, 0, 4}, {0, 0, 0, 0}}), grid, 2, 2);
  EXPECT_EQ(download_indices(book.out_coords()),
            flatten({{0, 0, 0, 0}, {0, 0, 0, 2}, {1, 0, 0, 0}}));
  EXPECT_THAT(convolve({1, 2, 3}, book), ElementsAre(3, 2, 1));
}

TEST_P(ConvCases, ARulebookRefusesAnotherKernelsWeight) {
  const Tensor sites = coords({{0, 0, 0, 0}, {0, 1, 0, 0}});
  const Rulebook flat = Rulebook::submanifold(context, sites, grid, {1, 3, 3});
  const Rulebook cube = Rulebook::submanifold(context, sites, grid, 3);
  EXPECT_ERROR(ValueError, "weight must have shape [1, 3, 3, 1, 1]",
               sparse_conv(context, column({1, 10}), weight(cube), flat));
  EXPECT_THAT(convolve({1, 10}, cube), ElementsAre(11, 11));
}

TEST_P(ConvCases, EvenKernelGrowsTheActiveSet) {
  const Rulebook book = Rulebook::regular(context, coords({{0, 0, 0, 0}, {0, 0, 0, 1}}), {1, 1, 2},
                                          {1, 1, 2}, 1, {0, 0, 1});
  EXPECT_THAT(convolve({1, 10}, book, {2, 3}), ElementsAre(3, 32, 20));
}

TEST_P(ConvCases, NegativeMaximum) {
  const Rulebook book =
      Rulebook::regular(context, coords({{0, 0, 0, 0}, {0, 0, 0, 1}}), grid, 2, 2);
  EXPECT_THAT(download(sparse_max_pool(context, column({-5, -2}), book)), ElementsAre(-2));
  EXPECT_THAT(download(sparse_max_pool_backward(context, column({1}), column({-5, -2}), book)),
              ElementsAre(0, 1));
}

TEST_P(ConvCases, FeaturesOfOverTwoGibibytes) {
  if (std::getenv("SKERRY_LARGE_TESTS") == nullptr)
    GTEST_SKIP() << "SKERRY_LARGE_TESTS=1 runs this";
  constexpr int64_t kRows = 4'200'000;
  constexpr int64_t kWidth = 256;
  if (device.memory_info().free_bytes < 6 * kRows * kWidth) GTEST_SKIP() << "too little memory";
  Dims sites;
  for (int64_t row = 0; row < kRows; ++row)
    sites.insert(sites.end(), {0, 0, row / 2048 * 2, row % 2048});
  const Rulebook book = Rulebook::submanifold(context, upload_indices(context, sites, {kRows, 4}),
                                              {1, 4200, 2048}, 3);
  Values identity(27 * kWidth * kWidth, 0);
  for (int64_t i = 0; i < kWidth; ++i) identity[(13 * kWidth + i) * kWidth + i] = 1;

  const Tensor features = Tensor::zeros(context, {kRows, kWidth}, DType::kFloat16);
  Random random(6);
  const Values last_row = random_values(random, kWidth, DType::kFloat16);
  const Tensor source = upload(context, last_row, {kWidth}, DType::kFloat16);
  copy(stream, source.view<const Float16>(),
       features.view<Float16>().subview((kRows - 1) * kWidth, kWidth));
  const Tensor out =
      sparse_conv(context, features,
                  upload(context, identity, {3, 3, 3, kWidth, kWidth}, DType::kFloat16), book);
  EXPECT_EQ(download(out.as_strided({kWidth}, {1}, (kRows - 1) * kWidth)), last_row);
}

SKERRY_TEST_ON(places(), ConvCases);

}  // namespace
}  // namespace skerry::testing
