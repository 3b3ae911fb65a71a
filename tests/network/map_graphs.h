// Networks on maps, written together with a plain dense computation of the same.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "network/graphs.h"

namespace skerry::testing {

/// [batch, height, width, channels]
struct Picture {
  double& at(int64_t item, int64_t y, int64_t x, int64_t c) {
    return values[((item * shape[1] + y) * shape[2] + x) * shape[3] + c];
  }

  std::string step;
  std::string map;
  Dims shape;
  Values values = Values(shape[0] * shape[1] * shape[2] * shape[3]);
};

struct MapWindow {
  int64_t kernel = 3;
  int64_t stride = 1;
  int64_t padding = 1;
  bool is_transposed = false;
};

struct MapWriter : GraphWriter {
  /// `sites` are the batch item, the layer, the line and the column.
  MapWriter(const std::vector<Dims>& given, int64_t channels, const Dims& shape, int64_t batch = 1)
      : GraphWriter(R"({"version": 2, "dtype": "float32", "steps": []})"),
        sites(given),
        features(random_values(random, std::ssize(given) * channels, DType::kBFloat16)),
        start{{}, {}, {batch, shape[1], shape[2], channels * shape[0]}} {
    const auto all = add("input_sites", {}, {{"input", "coords"}, {"shape", shape}});
    const auto x = add("input_rows", {all}, {{"input", "features"}, {"channels", channels}});
    start.map = add("map_cells", {all}, {{"axes", {1, 2}}});
    start.step = add("to_map", {x, start.map}, {{"axes", {1, 2}}});
    fill_start();
  }

  void fill_start() {
    const int64_t depth = json["steps"][0]["shape"][0];
    const int64_t channels = start.shape[3] / depth;
    for (int64_t i = std::ssize(features); i-- > 0;) {
      const Dims& site = sites[i / channels];
      start.at(site[0], site[2], site[3], i % channels * depth + site[1]) = features[i];
    }
  }

  NetworkInput input(const Context& context) const {
    const int64_t channels = json["steps"][1]["channels"];
    return {upload(context, features, {std::ssize(sites), channels}),
            upload_sites(context, sites, 3),
            {},
            start.shape[0]};
  }

  /// With a bias, so that the background is not zero.
  Picture conv(Picture x, int64_t columns, const MapWindow& w = {}) {
    const Json window{{"kind", w.is_transposed ? "transposed" : "regular"},
                      {"kernel", {w.kernel, w.kernel}},
                      {"stride", {w.stride, w.stride}},
                      {"padding", {w.padding, w.padding}}};
    const auto side = [&](int64_t in) {
      return w.is_transposed ? (in - 1) * w.stride + w.kernel - 2 * w.padding
                             : (in + 2 * w.padding - w.kernel) / w.stride + 1;
    };
    const int64_t depth = x.shape[3];
    const auto weight = random_tensor({w.kernel, w.kernel, depth, columns}, 0.125);
    const auto bias = random_tensor({columns});
    Picture y{{},
              add("window_cells", {x.map}, window),
              {x.shape[0], side(x.shape[1]), side(x.shape[2]), columns}};
    y.step = add("conv", {x.step, add("cell_pairs", {x.map, y.map}, window)},
                 {{"weight", weight}, {"bias", bias}});
    const Values factors = download(tensors[weight]);
    const Values shifts = download(tensors[bias]);
    for (size_t i = 0; i < y.values.size(); ++i) y.values[i] = shifts[i % columns];
    const Dims& coarse = (w.is_transposed ? x : y).shape;
    const Dims& fine = (w.is_transposed ? y : x).shape;
    const int64_t taps = w.kernel * w.kernel;
    for (int64_t i = 0; i < coarse[0] * coarse[1] * coarse[2] * taps; ++i) {
      const int64_t tap = i % taps;
      const int64_t line = i / taps / coarse[2];
      const Dims c{line % coarse[1], i / taps % coarse[2]};
      const Dims f{c[0] * w.stride - w.padding + tap / w.kernel,
                   c[1] * w.stride - w.padding + tap % w.kernel};
      if (f[0] < 0 || f[0] >= fine[1] || f[1] < 0 || f[1] >= fine[2]) continue;
      const Dims& from = w.is_transposed ? c : f;
      const Dims& to = w.is_transposed ? f : c;
      const double* in = &x.at(line / coarse[1], from[0], from[1], 0);
      double* out = &y.at(line / coarse[1], to[0], to[1], 0);
      for (int64_t k = 0; k < depth * columns; ++k)
        out[k % columns] += in[k / columns] * factors[tap * depth * columns + k];
    }
    return y;
  }

  Picture relu(Picture x) {
    x.step = add("relu", {x.step});
    for (double& value : x.values) value = value < 0 ? 0 : value;
    return x;
  }

  Picture sum(Picture a, const Picture& b) {
    a.map = add("union_cells", {a.map, b.map});
    a.step = add("add", {add("rows_at", {a.step, a.map}), add("rows_at", {b.step, a.map})});
    for (size_t i = 0; i < a.values.size(); ++i) a.values[i] += b.values[i];
    return a;
  }

  void give_value(const std::string& step, const std::string& kind) {
    json["outputs"].push_back({{"name", step}, {"value", step}, {"kind", kind}});
  }

  void give(const Picture& x) {
    give_value(add("dense", {x.step}, {{"channels_first", false}}), "dense");
  }

  std::vector<Dims> sites;
  Values features;
  Picture start;
};

/// A few blots, and a site in each corner.
inline std::vector<Dims> blots(const Dims& shape, int64_t batch, int64_t count) {
  Random random(2);
  std::vector<Dims> sites;
  for (const int64_t y : {int64_t{0}, shape[1] - 1}) {
    for (const int64_t x : {int64_t{0}, shape[2] - 1}) sites.push_back({0, 0, y, x});
  }
  for (int64_t i = 0; i < count; ++i) {
    Dims site = sites.back();
    for (const int axis : {1, 2}) {
      const int64_t step = i % 8 == 0 ? shape[axis] : 1;
      site[axis + 1] =
          (site[axis + 1] + shape[axis] + random_int(random, -step, step)) % shape[axis];
    }
    site[0] = i * batch / count;
    site[1] = random_int(random, 0, shape[0] - 1);
    sites.push_back(site);
  }
  return sites;
}

}  // namespace skerry::testing
