#include "skerry/conv/batch_norm.h"

#include <algorithm>
#include <cmath>

#include "ops/conv/layers.h"
#include "skerry/conv/sparse_conv.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using BatchNormTest = OnDevice;

Values moments_of(const Values& x, size_t channels) {
  const auto rows = static_cast<double>(x.size()) / static_cast<double>(channels);
  Values moments(2 * channels);
  for (size_t i = 0; i < x.size(); ++i) moments[i % channels] += x[i] / rows;
  for (size_t i = 0; i < x.size(); ++i)
    moments[channels + i % channels] += std::pow(x[i] - moments[i % channels], 2) / rows;
  return moments;
}

TEST_P(BatchNormTest, MatchesItsFormulas) {
  constexpr int64_t kRows = 300;
  constexpr double kEpsilon = 0.01;
  Random random(2);
  for (int turn = 0; turn < 16; ++turn) {
    const DType dtype = kRealDtypes[turn % 4];
    const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    const bool is_fused = turn / 4 % 2 == 0;
    const bool are_own = turn < 8;
    const int64_t n = turn == 0 && device == cpu() ? 135 : 5;
    const auto [x, added, dy] =
        std::array{random_values(random, kRows * n, dtype), random_values(random, kRows * n, dtype),
                   random_values(random, kRows * n, dtype)};
    const Values w = is_fused ? random_values(random, n, wide) : Values(n, 1);
    const Values b = is_fused ? random_values(random, n, wide) : Values(n);
    const Values m = moments_of(x, n);
    Values unit(x.size());
    Values y(x.size());
    Values gated(x.size());
    Values dw(n);
    Values db(n);
    for (size_t i = 0; i < x.size(); ++i) {
      unit[i] = (x[i] - m[i % n]) / std::sqrt(m[n + i % n] + kEpsilon);
      y[i] = is_fused ? std::max(unit[i] * w[i % n] + b[i % n] + added[i], 0.0) : unit[i];
      gated[i] = is_fused && y[i] == 0 ? 0 : dy[i];
      dw[i % n] += gated[i] * unit[i];
      db[i % n] += gated[i];
    }
    Values dx;
    for (size_t i = 0; i < x.size(); ++i) {
      const double through_moments = are_own ? (db[i % n] + unit[i] * dw[i % n]) / kRows : 0;
      dx.push_back((gated[i] - through_moments) * w[i % n] / std::sqrt(m[n + i % n] + kEpsilon));
    }

    const Tensor features = relaid(context, upload(context, x, {kRows, n}, dtype), Layout::kPadded);
    const Tensor moments =
        same_bits_every_way(device, [&] { return channel_moments(context, features); });
    EXPECT_TRUE(is_close(moments, m));
    BatchNormOptions options{.epsilon = kEpsilon};
    if (is_fused) {
      options = {upload(context, w, {n}, wide), upload(context, b, {n}, wide), kEpsilon,
                 upload(context, added, {kRows, n}, dtype), true};
    }
    const Tensor out = batch_norm(context, features, moments, options);
    EXPECT_TRUE(is_close(out, y));
    const BatchNormGradients grads = batch_norm_backward(
        context, upload(context, dy, {kRows, n}, dtype), features, moments,
        {options.weight, kEpsilon, is_fused ? std::optional(out) : std::nullopt, are_own, true});
    EXPECT_TRUE(is_close(grads.features, dx));
    EXPECT_TRUE(is_close(grads.weight, dw));
    EXPECT_TRUE(is_close(grads.bias, db));
    EXPECT_EQ(download(grads.residual.value()), gated);
  }
}

TEST_P(BatchNormTest, ALargeMeanCostsTheVarianceNoDigits) {
  Values x(1000);
  for (size_t i = 0; i < x.size(); ++i) x[i] = 1e6 + static_cast<double>(i % 7) / 8;
  const Values moments = download(channel_moments(context, upload(context, x, {1000, 1})));
  EXPECT_NEAR(moments[1], moments_of(x, 1)[1], 1e-6);
  EXPECT_EQ(download(channel_moments(context, upload(context, {}, {0, 1}))), Values(2));
}

TEST_P(BatchNormTest, AConvolutionMeasuresItsResult) {
  Random random(4);
  const Dims shape{4, 16, 16};
  const Scene scene{context, random_sites(random, device == cpu() ? 1200 : 140, 2, shape), shape};
  const int64_t channels = device == cpu() ? 150 : 6;
  for (const Layer& layer : scene.every_kind()) {
    const int64_t rows = layer.book.num_inputs();
    const Tensor x = upload(context, random_values(random, rows * 2, DType::kFloat32), {rows, 2});
    const Tensor weight = upload(
        context, random_values(random, layer.expected.offsets * 2 * channels, DType::kFloat32),
        layer.weight_shape({2, channels}));
    const Values y = download(sparse_conv(context, x, weight, layer.book));
    const auto measure = [&] { return sparse_conv_with_moments(context, x, weight, layer.book); };
    EXPECT_EQ(download(measure().features), y);
    EXPECT_TRUE(is_close(same_bits_every_way(device, [&] { return measure().moments; }),
                         moments_of(y, channels)));
  }
}

TEST_P(BatchNormTest, ErrorsNameTheirCause) {
  const Tensor x = upload(context, {1, 2}, {2, 1});
  EXPECT_ERROR(ValueError, "moments must have shape [2, 1]", batch_norm(context, x, x.transpose()));
  EXPECT_ERROR(ValueError, "epsilon must not be negative",
               batch_norm(context, x, x, {.epsilon = -1}));
}

SKERRY_TEST_ON(places(), BatchNormTest);

}  // namespace
}  // namespace skerry::testing
