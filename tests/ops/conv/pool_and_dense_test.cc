#include <cmath>

#include "ops/conv/layers.h"
#include "skerry/conv/sparse_dense.h"
#include "skerry/conv/sparse_max_pool.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;

using MaxPoolTest = OnDevice;

TEST_P(MaxPoolTest, MatchesTheReferenceWithManyTies) {
  Random random(8);
  const Dims shape{4, 12, 12};
  const Scene scene{context, random_sites(random, device == cpu() ? 900 : 150, 2, shape), shape};
  for (const Layer& layer : scene.every_kind()) {
    for (const DType dtype : kRealDtypes) {
      const int64_t channels = random_int(random, 1, 35);
      Values x = random_values(random, layer.book.num_inputs() * channels, dtype);
      for (double& value : x) value = std::round(2 * value) - 1;
      const Values dy = random_values(random, layer.book.num_outputs() * channels, dtype);
      const Tensor features = relaid(
          context, upload(context, x, {layer.book.num_inputs(), channels}, dtype), Layout::kPadded);
      const Tensor grad = upload(context, dy, {layer.book.num_outputs(), channels}, dtype);
      EXPECT_EQ(download(sparse_max_pool(context, features, layer.book)),
                reference::max_pool(layer.expected, channels, x));
      EXPECT_TRUE(is_close(same_bits_every_way(device,
                                               [&] {
                                                 return sparse_max_pool_backward(
                                                     context, grad, features, layer.book);
                                               }),
                           reference::max_pool_backward(layer.expected, channels, dy, x)));
    }
  }
}

TEST_P(MaxPoolTest, NanWinsAndMinusInfinityCounts) {
  const Rulebook book =
      Rulebook::regular(context, upload_sites(context, {{0, 2}, {0, 1}, {0, 0}}, 1), {3}, 3);
  const Tensor features = upload(context, {1, -INFINITY, NAN, -INFINITY, NAN, -INFINITY}, {3, 2});
  EXPECT_THAT(download(sparse_max_pool(context, features, book)), ElementsAre(IsNan(), -INFINITY));
  EXPECT_THAT(
      download(sparse_max_pool_backward(context, upload(context, {5, 7}, {1, 2}), features, book)),
      ElementsAre(0, 7, 5, 0, 0, 0));
}

SKERRY_TEST_ON(places(), MaxPoolTest);

class SparseDenseTest : public OnDevice {
 protected:
  // The last row repeats the first.
  const Tensor coords = upload_sites(context, {{1, 0, 2}, {0, 1, 0}, {1, 0, 2}}, 2);
  const Dims shape{2, 3};
  const Values rows{1, 2, 0, 4, 5, 6};
};

TEST_P(SparseDenseTest, GoesThereAndBack) {
  const Values channels_first{0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0,
                              0, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0};
  const Values channels_last{0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0,
                             0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0};
  for (const DType dtype : kRealDtypes) {
    for (const bool first : {true, false}) {
      const Tensor dense =
          sparse_to_dense(context, upload(context, rows, {3, 2}, dtype), coords, shape, 2, first);
      EXPECT_EQ(dense.shape(), first ? (Dims{2, 2, 2, 3}) : (Dims{2, 2, 3, 2}));
      EXPECT_EQ(download(dense), first ? channels_first : channels_last);
      for (const Layout layout : kOddLayouts) {
        const Tensor odd = relaid(context, dense, layout);
        EXPECT_THAT(download(sparse_to_dense_backward(context, odd, coords, first)),
                    ElementsAre(1, 2, 0, 4, 0, 0));
        const SparseTensor sparse = dense_to_sparse(context, odd, first);
        EXPECT_THAT(download_indices(sparse.coords), ElementsAre(0, 1, 0, 1, 0, 2));
        EXPECT_THAT(download(sparse.features), ElementsAre(0, 4, 1, 2));
      }
    }
  }
}

TEST_P(SparseDenseTest, CountsANanButNotANegativeZero) {
  EXPECT_THAT(
      download_indices(dense_to_sparse(context, upload(context, {-0.0, NAN, 0}, {1, 1, 3})).coords),
      ElementsAre(0, 1));
  EXPECT_EQ(
      dense_to_sparse(context, Tensor::zeros(context, {0, 4, 3}, DType::kFloat32)).features.shape(),
      (Dims{0, 4}));
}

TEST_P(SparseDenseTest, RefusesBadArguments) {
  const Tensor features = upload(context, rows, {3, 2});
  EXPECT_ERROR(IndexError, "batch index must be from 0 to 0",
               sparse_to_dense(context, features, coords, shape, 1));
  EXPECT_ERROR(IndexError, "outside shape [2, 2]",
               sparse_to_dense(context, features, coords, {2, 2}, 2));
  EXPECT_ERROR(ValueError, "each of the 3 in coords",
               sparse_to_dense(context, upload(context, rows, {2, 3}), coords, shape, 2));
  EXPECT_ERROR(MemoryError, "no room",
               sparse_to_dense(context, features, coords, {1 << 24, 1 << 24}, 2));
  EXPECT_ERROR(ValueError, "batch, channels and spatial axes", dense_to_sparse(context, features));
  EXPECT_ERROR(
      ValueError, "fewer than 2147483647 cells",
      dense_to_sparse(context, features.as_strided({1, 1, 1 << 16, 1 << 16}, {0, 0, 0, 0})));
}

SKERRY_TEST_ON(places(), SparseDenseTest);

}  // namespace
}  // namespace skerry::testing
