// Networks for tests, written step by step.
#pragma once

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "reference/conv.h"
#include "skerry/network.h"
#include "support/values.h"

namespace skerry::testing {

using Json = nlohmann::json;

/// It writes version 1, which is the shorter, unless it is given the JSON of a whole graph.
struct GraphWriter {
  explicit GraphWriter(std::string_view graph) : json(Json::parse(graph)) {}

  GraphWriter(int64_t channels, const Dims& shape, DType dtype = DType::kFloat32) {
    json["input"] = {{"dtype", name_of(dtype)}, {"shape", shape}, {"channels", channels}};
    json["steps"] = Json::array();
  }

  /// Returns its name.
  std::string add(const std::string& op, const std::vector<std::string>& inputs,
                  Json fields = Json::object()) {
    std::string name = op + std::to_string(json["steps"].size());
    fields.update({{"name", name}, {"op", op}, {"inputs", inputs}});
    json["steps"].push_back(fields);
    return name;
  }

  std::string keep(const Tensor& tensor) {
    std::string name = "t" + std::to_string(tensors.size());
    tensors[name] = tensor;
    return name;
  }

  /// Values that every dtype holds.
  std::string random_tensor(const Dims& shape, double size = 1) {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    Values values = random_values(random, count, DType::kBFloat16);
    for (double& value : values) value *= size;
    return keep(upload({}, values, shape));
  }

  std::string conv(const std::string& input, const Json& window, const Dims& shape) {
    return add("conv", {input}, {{"window", window}, {"weight", random_tensor(shape, 0.25)}});
  }

  std::string norm(const std::string& input, int64_t channels) {
    return add("affine", {input},
               {{"scale", random_tensor({channels})}, {"shift", random_tensor({channels})}});
  }

  void give(const std::string& step, const std::string& kind = "sparse") {
    json["outputs"].push_back({{"name", step}, {"step", step}, {"kind", kind}});
  }

  Network build(const Context& context) const {
    return Network::from_graph(context, json.dump(), Weights(tensors));
  }

  Json json;
  std::map<std::string, Tensor> tensors;
  Random random{1};
};

inline Json same_window() { return {{"kind", "submanifold"}, {"kernel", {3, 3}}}; }
inline Json halving_window() {
  return {{"kind", "regular"}, {"kernel", {2, 2}}, {"stride", {2, 2}}};
}
inline Json inverse_window() { return {{"kind", "inverse"}}; }

/// Four channels on two axes, through every kind of step.
inline GraphWriter mixed_graph(DType dtype = DType::kFloat32) {
  GraphWriter g(4, {16, 12}, dtype);
  const auto top = g.add("relu", {g.norm(g.conv("input", same_window(), {3, 3, 4, 8}), 8)});
  const auto down = g.add("gelu", {g.conv(top, halving_window(), {2, 2, 8, 8})});
  const auto pooled = g.add("max_pool", {top}, {{"window", halving_window()}});
  const auto block =
      g.add("relu", {g.add("add", {g.conv(down, same_window(), {3, 3, 8, 8}), pooled})});
  const auto up = g.add("relu", {g.conv(block, inverse_window(), {2, 2, 8, 4})});
  const auto joined = g.add("concat", {up, top});
  const auto head =
      g.add("linear", {joined},
            {{"weight", g.random_tensor({12, 6}, 0.25)}, {"bias", g.random_tensor({6})}});
  g.give(g.add("softmax", {head}, {{"group", 3}}), "rows");
  g.give(up);
  const auto gate = g.add("sigmoid", {g.add("columns", {top}, {{"indices", {5}}})});
  const Json wider{{"kind", "transposed"}, {"kernel", {2, 2}}, {"stride", {2, 2}}};
  g.give(g.add("sparse_add", {g.add("multiply", {top, gate}), g.conv(block, wider, {2, 2, 8, 8})}));
  const auto dense = g.add("dense", {block}, {{"channels_first", true}});
  const auto moved = g.add("permute", {dense}, {{"axes", {0, 2, 1, 3}}});
  g.give(
      g.add("reshape", {moved}, {{"shape", Json::parse(R"([["batch"],["axis0",8],["axis1"]])")}}),
      "dense");
  return g;
}

/// One channel on one axis that has no edge, through every step that such a grid adds.
inline GraphWriter edgeless_graph() {
  GraphWriter g(1, {});
  g.json["input"].erase("shape");
  g.json["input"]["axes"] = 1;
  g.json["sites"] = Json::parse(R"([{"name": "even", "from": ["input"], "cell": [2]},
                                    {"name": "all", "from": ["input", "even"]}])");
  const auto window = [](const char* kind, const char* onto, const char* offsets = "[[0], [1]]") {
    return Json{{"kind", kind}, {"onto", onto}, {"offsets", Json::parse(offsets)}};
  };
  const auto weight = [&](const Values& values) { return g.keep(upload({}, values, {2, 1, 1})); };
  const auto down =
      g.add("conv", {"input"}, {{"window", window("listed", "even")}, {"weight", weight({1, 10})}});
  g.give(down);
  g.give(g.add("depthwise", {down},
               {{"window", window("listed_inverse", "input")}, {"weight", weight({2, 3})}}));
  g.give(g.add("avg_pool", {"input"}, {{"window", window("listed", "input")}}));
  const auto means = g.add("global_pool", {down}, {{"pooling", "mean"}});
  g.give(means);
  g.give(g.add("broadcast", {means}, {{"onto", "input"}}));
  g.give(g.add("sum_pool", {"input"}, {{"window", window("listed", "all", "[[0]]")}}));
  return g;
}

/// One channel on one axis. It keeps the sites whose feature is positive, and sums neighbours among
/// those.
inline GraphWriter pruning_graph() {
  return GraphWriter(R"({"version": 2, "dtype": "float32", "steps": [
    {"name": "coords", "op": "input_sites", "input": "coords", "shape": [16]},
    {"name": "x", "op": "input_rows", "inputs": ["coords"], "input": "features", "channels": 1},
    {"name": "mask", "op": "greater", "inputs": ["x"], "threshold": 0},
    {"name": "prune", "op": "prune", "inputs": ["mask"], "results": ["kept", "rows"]},
    {"name": "y", "op": "take", "inputs": ["x", "rows"]},
    {"name": "halves", "op": "window_sites", "inputs": ["kept"], "kind": "regular", "kernel": [2], "stride": [2]},
    {"name": "pairs", "op": "window_pairs", "inputs": ["kept", "halves"], "kind": "regular", "kernel": [2], "stride": [2]},
    {"name": "sums", "op": "sum_pool", "inputs": ["y", "pairs"]}],
    "outputs": [{"name": "y", "value": "y", "kind": "sparse"},
                {"name": "sums", "value": "sums", "kind": "sparse"},
                {"name": "mask", "value": "mask", "kind": "rows", "row_shape": []}]})");
}

/// In no order, and some may repeat.
inline std::vector<Dims> random_sites(Random& random, int64_t count, const Dims& shape) {
  std::vector<Dims> sites(count);
  for (Dims& site : sites) {
    site = {random_int(random, 0, 1)};
    for (const int64_t size : shape) site.push_back(random_int(random, 0, size - 1));
  }
  return sites;
}

inline Tensor upload_sites(const Context& context, const std::vector<Dims>& sites, int64_t ndim = 2,
                           DType dtype = DType::kInt32) {
  Dims coords;
  for (const Dims& site : sites) coords.insert(coords.end(), site.begin(), site.end());
  return upload_indices(context, coords, {std::ssize(sites), ndim + 1}, dtype);
}

inline NetworkInput random_input(const Context& context, int64_t count, int64_t channels = 4,
                                 const Dims& shape = {16, 12}) {
  Random random(count);
  return {
      upload(context, random_values(random, count * channels, DType::kBFloat16), {count, channels}),
      upload_sites(context, random_sites(random, count, shape), std::ssize(shape)), shape};
}

inline NetworkOutputs run(const Context& context, const Network& network, const NetworkInput& in) {
  return network(context, in);
}

}  // namespace skerry::testing
