// Groups of channels, and the pools that keep channels apart.
#include <algorithm>
#include <cmath>

#include "ops/conv/layers.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_pool.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

class ChannelsTest : public OnDevice {
 protected:
  std::vector<Layer> layers() {
    const Dims shape{4, 12, 12};
    return Scene{context, random_sites(random, device == cpu() ? 700 : 90, 2, shape), shape}
        .every_kind();
  }

  /// Odd dtypes come with a stride between their rows.
  Tensor matrix(const Values& values, int64_t columns, DType dtype) const {
    const Tensor own = upload(context, values, {std::ssize(values) / columns, columns}, dtype);
    return dtype == DType::kFloat32 ? own : relaid(context, own, Layout::kPadded);
  }

  Random random{5};
};

/// The place in a full weight of each element of a grouped one.
Dims places_in_full(int64_t offsets, reference::Channels channels, int64_t groups) {
  const int64_t depth = channels.in / groups;
  Dims places;
  for (int64_t i = 0; i < offsets * depth * channels.out; ++i) {
    const int64_t column = i % channels.out;
    const int64_t row = column / (channels.out / groups) * depth + i / channels.out % depth;
    places.push_back((i / channels.out / depth * channels.in + row) * channels.out + column);
  }
  return places;
}

TEST_P(ChannelsTest, GroupsAreABlockDiagonalWeight) {
  const std::array<Dims, 4> sizes{{{40, 40, 40}, {6, 9, 3}, {8, 8, 8}, {2, 6, 2}}};
  int turn = 0;
  for (const Layer& layer : layers()) {
    for (const DType dtype : kRealDtypes) {
      const Dims& size = sizes[(turn + turn / 4) % 4];
      ++turn;
      const reference::Channels channels{size[0], size[1]};
      const int64_t groups = size[2];
      const Dims places = places_in_full(layer.expected.offsets, channels, groups);
      const Values x = random_values(random, layer.book.num_inputs() * channels.in, dtype);
      const Values w = random_values(random, std::ssize(places), dtype);
      const Values dy = random_values(random, layer.book.num_outputs() * channels.out, dtype);
      const Values bias = random_values(random, channels.out, dtype);
      Values full(layer.expected.offsets * channels.in * channels.out);
      for (size_t i = 0; i < w.size(); ++i) full[places[i]] = w[i];
      const Tensor features = matrix(x, channels.in, dtype);
      const Tensor grad = matrix(dy, channels.out, dtype);
      const Tensor weight =
          upload(context, w, layer.weight_shape({channels.in / groups, channels.out}), dtype);
      const SparseConvOptions options{.bias = upload(context, bias, {channels.out}, dtype),
                                      .residual = grad,
                                      .relu = true,
                                      .groups = groups};
      Values y = reference::convolve(layer.expected, channels, x, full);
      for (size_t i = 0; i < y.size(); ++i)
        y[i] = std::max(y[i] + bias[i % bias.size()] + dy[i], 0.0);
      const auto right = reference::convolve_backward(layer.expected, channels, dy, x, full);
      Values dw;
      for (const int64_t place : places) dw.push_back(right.weight[place]);
      for_each_simd_target(device, [&] {
        EXPECT_TRUE(is_close(sparse_conv(context, features, weight, layer.book, options), y));
        const auto grads =
            sparse_conv_backward(context, grad, features, weight, layer.book, {.groups = groups});
        EXPECT_TRUE(is_close(grads.features.value(), right.features));
        EXPECT_TRUE(is_close(grads.weight.value(), dw));
      });
      EXPECT_TRUE(is_close(
          sparse_conv(context, features, PackedWeight(context, weight), layer.book, options), y));
    }
  }
}

TEST_P(ChannelsTest, SumsAndMeansOverPairs) {
  for (const Layer& layer : layers()) {
    for (const DType dtype : kRealDtypes) {
      const int64_t channels = random_int(random, 1, 5) * (dtype == DType::kFloat32 ? 8 : 3);
      const Values x = random_values(random, layer.book.num_inputs() * channels, dtype);
      const Values dy = random_values(random, layer.book.num_outputs() * channels, dtype);
      Values counts(layer.book.num_outputs());
      for (const auto& pair : layer.expected.pairs) ++counts[pair.out];
      for (const bool averages : {false, true}) {
        Values y(dy.size());
        Values dx(x.size());
        for (const auto& pair : layer.expected.pairs) {
          const double share = averages ? 1 / counts[pair.out] : 1;
          for (int64_t c = 0; c < channels; ++c) {
            y[pair.out * channels + c] += share * x[pair.in * channels + c];
            dx[pair.in * channels + c] += share * dy[pair.out * channels + c];
          }
        }
        const auto pool = averages ? sparse_avg_pool : sparse_sum_pool;
        const auto spread = averages ? sparse_avg_pool_backward : sparse_sum_pool_backward;
        EXPECT_TRUE(is_close(pool(context, matrix(x, channels, dtype), layer.book), y));
        EXPECT_TRUE(is_close(spread(context, matrix(dy, channels, dtype), layer.book), dx));
      }
    }
  }
}

TEST_P(ChannelsTest, PoolsGroupsOfAnyLength) {
  constexpr int64_t kCount = 6;  // Group 4 is empty, and group 1 spans several bands.
  Dims groups(900);
  for (int64_t& group : groups)
    group = std::array{-1, 0, 1, 1, 1, 1, 1, 1, 1, 2, 3, 5}[random_int(random, 0, 11)];
  for (const DType dtype : kRealDtypes) {
    const int64_t channels = dtype == DType::kFloat32 && device == cpu() ? 131 : 3;
    Values x = random_values(random, std::ssize(groups) * channels, dtype);
    for (double& value : x) value = std::round(value) - 4;
    const Values dy = random_values(random, kCount * channels, dtype);
    const Tensor features = matrix(x, channels, dtype);
    const Tensor listed = upload_indices(context, groups, {std::ssize(groups)});
    for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kMax}) {
      Values y(dy.size());
      Values dx(x.size());
      for (int64_t at = 0; at < std::ssize(y); ++at) {
        Dims own;
        for (int64_t row = 0; row < std::ssize(groups); ++row) {
          if (groups[row] == at / channels) own.push_back(row * channels + at % channels);
        }
        if (pooling == Pooling::kMax && !own.empty())
          own = {*std::ranges::max_element(own, {}, [&](int64_t i) { return x[i]; })};
        const double share = pooling == Pooling::kMean ? 1 / static_cast<double>(own.size()) : 1;
        for (const int64_t i : own) {
          y[at] += share * x[i];
          dx[i] = share * dy[at];
        }
      }
      EXPECT_TRUE(is_close(
          same_bits_every_way(
              device, [&] { return pool_rows(context, features, listed, kCount, pooling); }),
          y));
      EXPECT_TRUE(is_close(
          pool_rows_backward(context, matrix(dy, channels, dtype), features, listed, pooling), dx));
    }
    EXPECT_ERROR(IndexError, "is 5, but there are 5 groups",
                 pool_rows(context, features, listed, 5, Pooling::kSum));
  }
}

TEST_P(ChannelsTest, GroupsMustDivideTheChannels) {
  const auto book = Rulebook::submanifold(context, upload_sites(context, {{0, 0}}, 1), {1}, 1);
  EXPECT_ERROR(ValueError, "groups must divide the 2 input and the 3 output channels, got 2",
               sparse_conv(context, upload(context, {1, 2}, {1, 2}),
                           upload(context, {1, 2, 3}, {1, 1, 3}), book, {.groups = 2}));
}

SKERRY_TEST_ON(places(), ChannelsTest);

}  // namespace
}  // namespace skerry::testing
