#include "skerry/conv/sparse_conv.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/conv/layers.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using reference::Channels;

/// Random operands of a layer, on the host and on the device.
struct Operands {
  Operands(const Context& context, const Layer& layer, Channels channels, DType dtype,
           Random& random)
      : x(random_values(random, layer.book.num_inputs() * channels.in, dtype)),
        w(random_values(random, layer.expected.offsets * channels.in * channels.out, dtype)),
        dy(random_values(random, layer.book.num_outputs() * channels.out, dtype)),
        y(reference::convolve(layer.expected, channels, x, w)),
        features(upload(context, x, {layer.book.num_inputs(), channels.in}, dtype)),
        weight(upload(context, w, layer.weight_shape(channels), dtype)),
        grad_output(upload(context, dy, {layer.book.num_outputs(), channels.out}, dtype)) {}

  Values x, w, dy, y;
  Tensor features, weight, grad_output;
};

class SparseConvTest : public OnDevice {
 protected:
  Scene scene(int64_t sites, const Dims& shape = {5, 6, 7}) {
    return {context, random_sites(random, sites, 2, shape), shape};
  }

  Layer small_layer() { return scene(70).submanifold({3, 1, 3}, {1, 1, 1}); }

  void expect_matches(const Layer& layer, Channels channels, DType dtype, bool allow_tf32 = false) {
    SCOPED_TRACE(::testing::Message() << channels.in << " to " << channels.out << " channels");
    const Operands o(context, layer, channels, dtype, random);
    const auto grads = reference::convolve_backward(layer.expected, channels, o.dy, o.x, o.w);
    const double tolerance = allow_tf32 ? 0x1p-10 : 0;
    const auto backward = [&](bool features, bool weight, bool bias) {
      const auto result = sparse_conv_backward(context, o.grad_output, o.features, o.weight,
                                               layer.book, {features, weight, bias, allow_tf32});
      return result.features.value_or(result.weight.value_or(result.bias.value_or(Tensor())));
    };
    const auto expect = [&](const Values& expected, const std::function<Tensor()>& run) {
      return is_close(same_bits_every_way(device, run), expected, tolerance);
    };
    for_each_simd_target(device, [&] {
      EXPECT_TRUE(expect(o.y, [&] {
        return sparse_conv(context, o.features, o.weight, layer.book, {.allow_tf32 = allow_tf32});
      }));
      EXPECT_TRUE(expect(grads.features, [&] { return backward(true, false, false); }));
      EXPECT_TRUE(expect(grads.weight, [&] { return backward(false, true, false); }));
      EXPECT_TRUE(expect(grads.bias, [&] { return backward(false, false, true); }));
    });
  }

  Random random{5};
};

TEST_P(SparseConvTest, MatchesTheReferenceForEveryKindOfLayerAndDtype) {
  for (const Layer& layer : scene(60).every_kind()) {
    for (const DType dtype : kRealDtypes) expect_matches(layer, {5, 9}, dtype);
  }
}

TEST_P(SparseConvTest, MatchesTheReferenceAtEveryWidth) {
  const Layer layer = scene(90, {2, 3, 30}).submanifold({1, 1, 3}, {1, 1, 1});
  for (const Channels channels :
       {Channels{1, 1}, {4, 16}, {16, 32}, {24, 48}, {64, 64}, {33, 70}, {128, 136}, {300, 7}}) {
    for (const DType dtype : kRealDtypes) expect_matches(layer, channels, dtype);
  }
}

TEST_P(SparseConvTest, MatchesTheReferenceAcrossTiles) {
  const Scene large = scene(device == cpu() ? 4000 : 400, {4, 24, 24});
  for (const Layer& layer : large.every_kind()) expect_matches(layer, {8, 16}, DType::kFloat32);
  expect_matches(large.submanifold({1, 3, 3}, {1, 1, 1}), {16, 8}, DType::kBFloat16);
}

TEST_P(SparseConvTest, TakesTf32OnRequest) {
  for (const Channels channels : {Channels{5, 9}, {64, 72}}) {
    expect_matches(small_layer(), channels, DType::kFloat32, /*allow_tf32=*/true);
  }
}

TEST_P(SparseConvTest, TakesNoChannels) {
  for (const Channels channels : {Channels{0, 3}, {3, 0}})
    expect_matches(small_layer(), channels, DType::kFloat32);
}

TEST_P(SparseConvTest, FusesTheEpilogue) {
  const Layer layer = small_layer();
  for (const DType dtype : kRealDtypes) {
    for (const int64_t width : {3, 80}) {
      const Operands o(context, layer, {6, width}, dtype, random);
      const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
      const Values bias = random_values(random, width, dtype);
      const Values scale = random_values(random, width, wide);
      const Values shift = random_values(random, width, wide);
      Values expected = o.y;
      for (size_t i = 0; i < expected.size(); ++i) {
        const size_t c = i % width;
        expected[i] = std::max((o.y[i] + bias[c]) * scale[c] + shift[c] + o.dy[i], 0.0);
      }
      SparseConvOptions options{.bias = upload(context, bias, {width}, dtype),
                                .scale = upload(context, scale, {width}, wide),
                                .shift = upload(context, shift, {width}, wide),
                                .residual = o.grad_output,
                                .relu = true};
      for_each_simd_target(device, [&] {
        EXPECT_TRUE(
            is_close(sparse_conv(context, o.features, o.weight, layer.book, options), expected));
      });
      options.out = o.grad_output;
      sparse_conv(context, o.features, o.weight, layer.book, options);
      EXPECT_TRUE(is_close(o.grad_output, expected));
    }
  }
}

TEST_P(SparseConvTest, KeepsSpecialValuesToTheirRows) {
  const Rulebook book = Rulebook::submanifold(
      context, upload_sites(context, {{0, 0}, {0, 2}, {0, 4}, {0, 6}}, 1), {8}, 3);
  for (const DType dtype : kRealDtypes) {
    const Tensor features = upload(context, {NAN, INFINITY, -INFINITY, 3}, {4, 1}, dtype);
    const Tensor weight = upload(context, {1, 2, 1}, {3, 1, 1}, dtype);
    for_each_simd_target(device, [&] {
      EXPECT_THAT(download(sparse_conv(context, features, weight, book, {.relu = true})),
                  ::testing::ElementsAre(::testing::IsNan(), INFINITY, 0, 6));
    });
  }
}

TEST_P(SparseConvTest, SkippingZerosChangesNoBit) {
  const Layer layer = scene(40, {1, 2, 12}).submanifold({1, 1, 3}, {1, 1, 1});
  for (const Channels channels : {Channels{32, 64}, {80, 90}, {144, 192}}) {
    Operands o(context, layer, channels, DType::kFloat32, random);
    for (double& value : o.x) value = value < 0 ? std::copysign(0.0, value + 0.5) : value;
    std::fill_n(o.x.begin(), channels.in, 0);
    const auto run = [&] {
      const Tensor features = upload(context, o.x, o.features.shape());
      const Tensor weight = upload(context, o.w, o.weight.shape());
      return same_bits_every_way(
          device, [&] { return sparse_conv(context, features, weight, layer.book); });
    };
    const Values expected = reference::convolve(layer.expected, channels, o.x, o.w);
    for_each_simd_target(device, [&] { EXPECT_TRUE(is_close(run(), expected)); });

    o.x.back() = NAN;
    for_each_simd_target(device, [&] { EXPECT_TRUE(std::isnan(download(run()).back())); });
    o.x.back() = 0;
    o.w[channels.in * channels.out] = INFINITY;  // The centre's, which meets row 0's zeros.
    for_each_simd_target(device, [&] { EXPECT_TRUE(std::isnan(download(run()).front())); });
  }
}

TEST_P(SparseConvTest, TakesAWeightWhoseOutChannelsComeFirstInMemory) {
  const Layer layer = scene(40).submanifold({3, 1, 1}, {1, 1, 1});
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const Operands o(context, layer, {18, 70}, dtype, random);
    const Values by_output = download(o.weight.as_strided({70, 3 * 18}, {1, 70}));
    const Tensor stored = upload(context, by_output, {70, 3 * 18}, dtype);
    const Tensor weight = stored.as_strided(o.weight.shape(), {18, 18, 18, 1, 3 * 18});
    const auto results = [&](const Tensor& w) {
      const auto grads = sparse_conv_backward(context, o.grad_output, o.features, w, layer.book);
      return std::pair(download(sparse_conv(context, o.features, w, layer.book)),
                       download(grads.features.value()));
    };
    EXPECT_EQ(results(weight), results(o.weight));
  }
}

TEST_P(SparseConvTest, RoundsHalvesOnceToNearestEven) {
  const Rulebook book = Rulebook::submanifold(context, upload_sites(context, {{0, 0}}, 1), {1}, 1);
  const auto sum = [&](const Values& terms, DType dtype) {
    const int64_t n = std::ssize(terms);
    return download(sparse_conv(context, upload(context, terms, {1, n}, dtype),
                                upload(context, Values(n, 1), {1, n, 1}, dtype), book))[0];
  };
  for_each_simd_target(device, [&] {
    EXPECT_EQ(sum({256, 1}, DType::kBFloat16), 256);
    EXPECT_EQ(sum({256, 1, 1, 1}, DType::kBFloat16), 260);
    EXPECT_EQ(sum({256, 1, 0.5}, DType::kBFloat16), 258);
    EXPECT_EQ(sum({2048, 1, 1, 1}, DType::kFloat16), 2052);
    EXPECT_EQ(sum({60000, 60000, -60000}, DType::kFloat16), 60000);
    EXPECT_EQ(sum({60000, 60000}, DType::kFloat16), INFINITY);
    EXPECT_EQ(sum({0x1p-24, 0x1p-23}, DType::kFloat16), 0x1.8p-23);
  });
}

TEST_P(SparseConvTest, GivesTheSameBitsForAnyLayout) {
  const Layer layer = small_layer();
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const Operands o(context, layer, {8, 16}, dtype, random);
    const Tensor bias = upload(context, random_values(random, 16, dtype), {16}, dtype);
    const Values expected = download(sparse_conv(context, o.features, o.weight, layer.book,
                                                 {.bias = bias, .residual = o.grad_output}));
    const auto grads =
        sparse_conv_backward(context, o.grad_output, o.features, o.weight, layer.book);
    for (const Layout layout : kOddLayouts) {
      const auto odd = [&](const Tensor& tensor) { return relaid(context, tensor, layout); };
      const Tensor out = odd(o.grad_output);
      sparse_conv(context, odd(o.features), odd(o.weight), layer.book,
                  {.bias = odd(bias), .residual = odd(o.grad_output), .out = out});
      EXPECT_EQ(download(out), expected);
      const auto again = sparse_conv_backward(context, odd(o.grad_output), odd(o.features),
                                              odd(o.weight), layer.book);
      EXPECT_EQ(download(again.features.value()), download(grads.features.value()));
      EXPECT_EQ(download(again.weight.value()), download(grads.weight.value()));
      EXPECT_EQ(download(again.bias.value()), download(grads.bias.value()));
    }
  }
}

TEST_P(SparseConvTest, MayWriteOverItsInput) {
  const Layer layer =
      scene(device == cpu() ? 1500 : 200, {4, 16, 16}).submanifold({3, 3, 3}, {1, 1, 1});
  const Operands o(context, layer, {4, 4}, DType::kFloat32, random);
  sparse_conv(context, o.features, o.weight, layer.book, {.out = o.features});
  EXPECT_TRUE(is_close(o.features, o.y));
}

TEST_P(SparseConvTest, OutlivesItsArguments) {
  Values expected;
  const Tensor result = [&] {
    const Layer layer = small_layer();
    const Operands o(Context(device), layer, {4, 4}, DType::kFloat32, random);
    expected = o.y;
    return sparse_conv(context, o.features, o.weight, layer.book);
  }();
  EXPECT_TRUE(is_close(result, expected));
}

TEST_P(SparseConvTest, RefusesBadArgumentsAndLeavesOutAlone) {
  const Layer layer = small_layer();
  const Operands o(context, layer, {4, 6}, DType::kFloat32, random);
  const Tensor& out = o.grad_output;
  const auto run = [&](const Tensor& features, const Tensor& weight,
                       SparseConvOptions options = {}) {
    if (!options.out) options.out = out;
    return sparse_conv(context, features, weight, layer.book, options);
  };
  const auto zeros = [&](const Dims& shape, DType dtype = DType::kFloat32) {
    return Tensor::zeros(context, shape, dtype);
  };
  EXPECT_ERROR(ValueError, "rulebook's 70 inputs, got shape [69, 4]",
               run(zeros({69, 4}), o.weight));
  EXPECT_ERROR(ValueError, "features must have 2 axes", run(zeros({70}), o.weight));
  EXPECT_ERROR(TypeError, "features must be float32 or",
               run(zeros({70, 4}, DType::kInt32), o.weight));
  EXPECT_ERROR(ValueError, "weight must have shape [3, 1, 3, 4, 6], got [3, 1, 3, 5, 6]",
               run(o.features, zeros({3, 1, 3, 5, 6})));
  EXPECT_ERROR(ValueError, "[3, 1, 3, in channels, out channels], got []",
               run(o.features, zeros({})));
  EXPECT_ERROR(TypeError, "weight must be float32, got float64",
               run(o.features, zeros({3, 1, 3, 4, 6}, DType::kFloat64)));
  EXPECT_ERROR(ValueError, "bias must have shape [6]",
               run(o.features, o.weight, {.bias = zeros({5})}));
  EXPECT_ERROR(ValueError, "residual must have shape",
               run(o.features, o.weight, {.residual = zeros({6})}));
  EXPECT_ERROR(ValueError, "out must have shape [70, 6]",
               run(o.features, o.weight, {.out = zeros({70, 7})}));
  EXPECT_ERROR(ValueError, "out is read-only",
               run(o.features, o.weight, {.out = out.as_read_only()}));
  EXPECT_ERROR(ValueError, "share memory",
               run(o.features, o.weight, {.out = out.as_strided({70, 6}, {0, 1})}));
  EXPECT_ERROR(ValueError, "grad_output must have shape [70, 6]",
               sparse_conv_backward(context, o.features, o.features, o.weight, layer.book));
  if (device != cpu()) {
    EXPECT_ERROR(ValueError, "features must be on cuda:0, got cpu",
                 run(o.features.to(Context()), o.weight));
  }
  EXPECT_EQ(download(out), o.dy);
}

SKERRY_TEST_ON(places(), SparseConvTest);

}  // namespace
}  // namespace skerry::testing
