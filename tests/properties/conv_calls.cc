#include <algorithm>
#include <map>
#include <numeric>

#include "ops/conv/layers.h"
#include "properties/call.h"
#include "skerry/conv/gather_gemm_scatter.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_dense.h"
#include "skerry/conv/sparse_max_pool.h"
#include "skerry/conv/voxelize.h"
#include "skerry/nn.h"

namespace skerry::testing {
namespace {

struct DrawnSites {
  explicit DrawnSites(Draw& draw)
      : axes(draw.between(1, 4)),
        shape(draw.list(draw.several(axes, 5, 7))),
        sites(random_sites(draw.random, draw.extent(60), 2, shape.values)),
        coords(draw.indices(flatten(sites), {std::ssize(sites), axes + 1})) {}

  int64_t axes;
  Integers shape;
  Sites sites;
  Array coords;
};

struct DrawnLayer {
  reference::Layer expected;
  Dims kernel;
  std::function<Rulebook(const Context&, const Arguments&)> book;
};

DrawnLayer draw_layer(Draw& draw) {
  using enum nn::ConvKind;
  const auto kind = nn::ConvKind(draw.between(0, 3));
  const DrawnSites in(draw);
  Dims sizes = draw.several(in.axes, 1, in.axes > 2 ? 2 : 3);
  for (int64_t& size : sizes) size += kind == kSubmanifold && size == 2 ? 1 : 0;
  const Integers kernel = draw.list(sizes);
  const Integers stride = draw.list(draw.several(in.axes, 1, 3));
  const Integers padding = draw.list(draw.several(in.axes, 0, 1));
  const Integers dilation = draw.list(draw.several(in.axes, 1, 2));
  const Integers extra = draw.list(Dims(in.axes, 0));
  const reference::Window window{kernel.values, stride.values, padding.values, dilation.values};

  const Dims& shape = in.shape.values;
  const reference::Layer expected =
      kind == kSubmanifold  ? reference::submanifold(in.sites, shape, sizes, dilation.values)
      : kind == kTransposed ? reference::transposed(in.sites, shape, window, extra.values)
                            : reference::regular(in.sites, shape, window);
  return {kind == kInverse ? reference::inverse(expected) : expected, sizes,
          draw.plan([=](const Context& c, const Arguments& a) {
            if (kind == kSubmanifold) {
              return Rulebook::submanifold(c, a[in.coords], a[in.shape], a[kernel], a[dilation]);
            }
            if (kind == kTransposed) {
              return Rulebook::transposed(c, a[in.coords], a[in.shape], a[kernel], a[stride],
                                          a[padding], a[dilation], a[extra]);
            }
            const Rulebook book = Rulebook::regular(c, a[in.coords], a[in.shape], a[kernel],
                                                    a[stride], a[padding], a[dilation]);
            return kind == kInverse ? book.inverse(c) : book;
          })};
}

Call rulebook_call(Draw& draw) {
  const DrawnLayer layer = draw_layer(draw);
  Values starts(layer.expected.offsets + 1);
  for (const reference::Pair& pair : layer.expected.pairs) ++starts[pair.offset + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return {[book = layer.book](const Context& c, const Arguments& a) -> Results {
            const Rulebook built = book(c, a);
            return {built.out_coords(), built.pairs(c).starts};
          },
          {as_values(flatten(layer.expected.out)), starts}};
}

struct DrawnConv {
  explicit DrawnConv(Draw& draw)
      : layer(draw_layer(draw)),
        channels{draw.extent(40), draw.extent(70)},
        out_shape{std::ssize(layer.expected.out), channels.out},
        features(draw.normal({std::ssize(layer.expected.in), channels.in})),
        weight(draw.normal(weight_shape())) {}

  Dims weight_shape() const {
    Dims shape = layer.kernel;
    shape.insert(shape.end(), {channels.in, channels.out});
    return shape;
  }

  DrawnLayer layer;
  reference::Channels channels;
  Dims out_shape;
  Array features;
  Array weight;
};

Call sparse_conv_call(Draw& draw) {
  const DrawnConv conv(draw);
  const int64_t width = conv.channels.out;
  const auto bias = draw.maybe_normal({width});
  const auto scale = draw.maybe_normal({width});
  const auto shift = draw.maybe_normal({width});
  const auto residual = draw.maybe_normal(conv.out_shape);
  const auto out = draw.maybe_out(conv.out_shape, draw.dtype);
  const bool relu = draw.chance();
  Values expected = reference::convolve(conv.layer.expected, conv.channels, conv.features.values,
                                        conv.weight.values);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (bias) expected[i] += bias->values[i % width];
    if (scale) expected[i] *= scale->values[i % width];
    if (shift) expected[i] += shift->values[i % width];
    if (residual) expected[i] += residual->values[i];
    if (relu) expected[i] = std::max(expected[i], 0.0);
  }
  return {[=](const Context& c, const Arguments& a) -> Results {
            return {sparse_conv(c, a[conv.features], a[conv.weight], conv.layer.book(c, a),
                                {a[bias], a[scale], a[shift], a[residual], relu, false, a[out]})};
          },
          {expected}};
}

Call sparse_conv_backward_call(Draw& draw) {
  const DrawnConv conv(draw);
  const Array grad = draw.normal(conv.out_shape);
  const auto expected = reference::convolve_backward(
      conv.layer.expected, conv.channels, grad.values, conv.features.values, conv.weight.values);
  return {[=](const Context& c, const Arguments& a) -> Results {
            const auto grads = sparse_conv_backward(c, a[grad], a[conv.features], a[conv.weight],
                                                    conv.layer.book(c, a));
            return {*grads.features, *grads.weight, *grads.bias};
          },
          {expected.features, expected.weight, expected.bias}};
}

Call max_pool_call(Draw& draw) {
  const DrawnLayer layer = draw_layer(draw);
  const int64_t width = draw.extent(40);
  const Array features = draw.normal({std::ssize(layer.expected.in), width});
  const Array grad = draw.normal({std::ssize(layer.expected.out), width});
  return {[=](const Context& c, const Arguments& a) -> Results {
            const Rulebook book = layer.book(c, a);
            return {sparse_max_pool_backward(c, a[grad], a[features], book),
                    sparse_max_pool(c, a[features], book)};
          },
          {reference::max_pool_backward(layer.expected, width, grad.values, features.values),
           reference::max_pool(layer.expected, width, features.values)}};
}

/// To a dense tensor and back, by both routes.
Call dense_round_trip_call(Draw& draw) {
  const DrawnSites in(draw);
  const int64_t width = draw.extent(5, 1);
  const Array features = draw.normal({std::ssize(in.sites), width});
  const Integer batches = draw.integer(2);
  const bool channels_first = draw.chance();
  std::map<reference::Site, Values> firsts;
  Values by_row(features.values.size());
  for (int64_t row = 0; row < std::ssize(in.sites); ++row) {
    const auto begin = features.values.begin() + row * width;
    if (firsts.try_emplace(in.sites[row], begin, begin + width).second) {
      std::copy_n(begin, width, by_row.begin() + row * width);
    }
  }
  Values by_site;
  Values sites;
  for (const auto& [site, values] : firsts) {
    if (std::ranges::count(values, 0.0) == width) continue;
    by_site.insert(by_site.end(), values.begin(), values.end());
    sites.insert(sites.end(), site.begin(), site.end());
  }
  return {[=](const Context& c, const Arguments& a) -> Results {
            const Tensor dense = sparse_to_dense(c, a[features], a[in.coords], a[in.shape],
                                                 a[batches], channels_first);
            const SparseTensor sparse = dense_to_sparse(c, dense, channels_first);
            return {sparse_to_dense_backward(c, dense, a[in.coords], channels_first),
                    sparse.features, sparse.coords};
          },
          {by_row, by_site, sites}};
}

Call voxelize_call(Draw& draw) {
  const int64_t count = draw.extent(80);
  const int64_t columns = draw.between(3, 5);
  Values values = as_values(draw.several(count * columns, -2, 25));
  for (double& value : values) value = value / 8 + 0.0625;  // Never on a cell's border.
  const Array points =
      draw.array(values, {count, columns}, draw.chance() ? DType::kFloat32 : DType::kFloat64);
  const Real size = draw.real(1);
  const Real lowest = draw.real(0);
  const Real highest = draw.real(3);
  const Integer max_voxels = draw.integer(draw.between(1, 30));
  const Integer max_points = draw.integer(draw.between(1, 4));

  Sites cells;
  Values sums;
  Values counts;
  for (auto point = values.begin(); point != values.end(); point += columns) {
    if (std::any_of(point, point + 3, [](double x) { return x < 0 || x >= 3; })) continue;
    const reference::Site cell{0, int64_t(point[2]), int64_t(point[1]), int64_t(point[0])};
    const int64_t voxel = std::ranges::find(cells, cell) - cells.begin();
    if (voxel == max_voxels.value) continue;
    if (voxel == std::ssize(cells)) cells.push_back(cell);
    counts.resize(cells.size());
    sums.resize(cells.size() * columns);
    if (counts[voxel] == static_cast<double>(max_points.value)) continue;
    ++counts[voxel];
    for (int64_t i = 0; i < columns; ++i) sums[voxel * columns + i] += point[i];
  }
  for (size_t i = 0; i < sums.size(); ++i) sums[i] /= counts[i / columns];
  return {[=](const Context& c, const Arguments& a) -> Results {
            const std::array<double, 6> bounds{a[lowest], 0, 0, 3, a[highest], 3};
            const Voxels voxels =
                voxelize(c, a[points], {1, 1, a[size]}, {bounds, a[max_voxels], a[max_points]});
            return {voxels.features, voxels.coords, voxels.counts};
          },
          {sums, as_values(flatten(cells)), counts}};
}

Call gather_gemm_scatter_call(Draw& draw) {
  const auto form = GemmForm(draw.between(0, 2));
  const bool sums_rows = form == GemmForm::kTN;
  const int64_t height = draw.extent(30, 1);
  const int64_t k = draw.extent(40);
  const int64_t n = draw.extent(70);
  Dims second(height);
  std::iota(second.begin(), second.end(), 0);
  std::ranges::shuffle(second, draw.random);
  second.resize(draw.between(0, height));
  const Dims first = draw.several(std::ssize(second), 0, height - 1);

  const Array left = draw.normal({height, k});
  const Array right = draw.normal(sums_rows               ? Dims{height, n}
                                  : form == GemmForm::kNN ? Dims{k, n}
                                                          : Dims{n, k});
  const Array sum = draw.written(draw.normal({sums_rows ? k : height, n}));
  const Array first_rows = draw.indices(first);
  const Array second_rows = draw.indices(second);
  const Real alpha = draw.real(0.5);
  const Real beta = draw.real(1);
  Values expected = sum.values;
  for (size_t r = 0; r < first.size(); ++r) {
    for (int64_t i = 0; i < k * n; ++i) {
      const int64_t row = second[r] * n + i % n;
      const int64_t in_right = sums_rows ? row : form == GemmForm::kNN ? i : i % n * k + i / n;
      expected[sums_rows ? i : row] +=
          0.5 * left.values[first[r] * k + i / n] * right.values[in_right];
    }
  }
  return {[=](const Context& c, const Arguments& a) -> Results {
            GatherGemmScatterOptions options{.c = a[sum],
                                             .form = form,
                                             .a_rows = a[first_rows],
                                             .alpha = a[alpha],
                                             .beta = a[beta],
                                             .out = a[sum]};
            (sums_rows ? options.b_rows : options.c_rows) = a[second_rows];
            return {gather_gemm_scatter(c, a[left], a[right], options)};
          },
          {expected}};
}

/// From coordinates and stored weights to the output of a small U-Net.
Call backbone_call(Draw& draw) {
  draw.dtype = DType::kFloat32;
  const Dims cube{3, 3, 3};
  const Dims ones{1, 1, 1};
  const Integers shape = draw.list({4, 4, 4});
  const Sites sites = random_sites(draw.random, draw.extent(20, 1), 2, shape.values);
  const Array coords = draw.indices(flatten(sites), {std::ssize(sites), 4});
  const Array features = draw.normal({std::ssize(sites), 2});
  const Array weight = draw.normal({3, 3, 3, 2, 2});

  const reference::Layer down =
      reference::regular(sites, shape.values, {cube, {2, 2, 2}, ones, ones});
  Values expected = features.values;
  for (const reference::Layer& layer :
       {reference::submanifold(sites, shape.values, cube, ones), down,
        reference::submanifold(down.out, down.out_shape, cube, ones), reference::inverse(down)}) {
    expected = reference::convolve(layer, {2, 2}, expected, weight.values);
    for (double& value : expected) value = std::max(value, 0.0);
  }
  return {[=](const Context& c, const Arguments& a) -> Results {
            using enum nn::ConvKind;
            const Weights weights(std::map<std::string, Tensor>{{"conv.weight", a[weight]}});
            nn::SparseTensor x{a[features], a[coords], a[shape]};
            for (const auto& [kind, key] : {std::pair{kSubmanifold, "fine"},
                                            {kRegular, "down"},
                                            {kSubmanifold, "coarse"},
                                            {kInverse, "down"}}) {
              const nn::SparseConvSpec spec{.kind = kind,
                                            .in_channels = 2,
                                            .out_channels = 2,
                                            .stride = 2,
                                            .padding = 1,
                                            .key = key,
                                            .relu = true};
              x = nn::SparseConv(c, weights, "conv", spec)(c, x);
            }
            return {x.features};
          },
          {expected}};
}

}  // namespace

std::vector<Op> conv_ops() {
  return {{"rulebook", rulebook_call},
          {"sparse_conv", sparse_conv_call},
          {"sparse_conv_backward", sparse_conv_backward_call},
          {"sparse_max_pool", max_pool_call},
          {"sparse_to_dense", dense_round_trip_call},
          {"voxelize", voxelize_call},
          {"gather_gemm_scatter", gather_gemm_scatter_call},
          {"backbone", backbone_call}};
}

}  // namespace skerry::testing
