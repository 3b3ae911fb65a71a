#include <cmath>

#include "base/math.h"
#include "network/emulated_dots.h"
#include "network/graphs.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

struct IntegerCase {
  int64_t depth;
  int64_t columns;
  bool signed_input;
  bool is_linear;
  std::string residual;  // "", "real" or "codes".
  std::string output;    // "real", "signed" or "unsigned".
  bool has_small_pairs = false;
};

class IntegerTest : public OnDevice {
 protected:
  Values integers(int64_t count, int64_t lowest, int64_t highest) {
    Values values(count);
    // The ends of the range often, since those are what saturate.
    for (double& value : values)
      value = static_cast<double>(
          std::clamp(random_int(random, lowest - 99, highest + 99), lowest, highest));
    return values;
  }

  static Tensor int8_tensor(const Values& values, const Dims& shape) {
    return Tensor::from_values({}, std::vector<int8_t>(values.begin(), values.end()), shape);
  }

  /// Rounds after each operation, as the format says.
  static float rounded(double value) { return static_cast<float>(value); }

  void expect_on_every_path(const Network& network, const NetworkInput& input,
                            const Values& right) {
    for_each_simd_target(device, [&] {
      EXPECT_EQ(download(same_bits_every_way(
                    device, [&] { return run(context, network, input)[0].features; })),
                right);
      if (device != cpu()) return;
      for (auto* const kernel : {with_emulated_vnni, with_emulated_sdot}) {
        simd::force_integer_kernel(kernel);
        EXPECT_EQ(download(run(context, network, input)[0].features), right);
        const Network again = Network::from_bytes(context, network.to_bytes());
        simd::force_integer_kernel(nullptr);
        EXPECT_EQ(download(run(context, again, input)[0].features), right);
      }
    });
  }

  void check(const IntegerCase& c, int64_t count) {
    const Dims shape{20, 30};
    const std::vector<Dims> sites = random_sites(random, count, shape);
    const int64_t side = c.is_linear ? 1 : 3;
    const Values x =
        c.signed_input ? integers(count * c.depth, -128, 127) : integers(count * c.depth, 0, 255);
    Values weight = integers(side * side * c.depth * c.columns, -128, 127);
    for (int64_t i = 0; c.has_small_pairs && i < std::ssize(weight); ++i) {
      if (i / c.columns % c.depth % 2 == 0) continue;
      const double first = weight[i - c.columns];
      weight[i] = std::clamp(weight[i], -128 - first, 128 - first);
    }
    const Values bias = random_values(random, c.columns, DType::kFloat32);
    Values scale = random_values(random, c.columns, DType::kFloat32);
    for (double& value : scale) value /= 1024;

    GraphWriter g(c.depth, shape);
    const auto quantize = [&](const std::string& step, int64_t width, double size, bool is_signed) {
      const Tensor scales = upload({}, Values(width, size), {width});
      return g.add("quantize", {step}, {{"scale", g.keep(scales)}, {"signed", is_signed}});
    };
    Dims weight_shape{c.depth, c.columns};
    if (!c.is_linear) weight_shape.insert(weight_shape.begin(), {3, 3});
    Json fields{{"weight", g.keep(int8_tensor(weight, weight_shape))},
                {"scale", g.keep(upload({}, scale, {c.columns}))},
                {"bias", g.keep(upload({}, bias, {c.columns}))}};
    if (!c.is_linear) fields["window"] = same_window();
    auto last = g.add(c.is_linear ? "linear" : "conv",
                      {quantize("input", c.depth, 1, c.signed_input)}, fields);
    if (!c.residual.empty()) {
      auto skip = g.add("columns", {"input"}, {{"indices", Dims(c.columns, 0)}});
      if (c.residual == "codes") skip = quantize(skip, c.columns, 1, c.signed_input);
      last = g.add("relu", {g.add("add", {last, skip})});
    }
    g.give(c.output == "real" ? last : quantize(last, c.columns, 0.5, c.output == "signed"));

    // These sums are far below 2^53, so float64 has them exactly.
    Values right = reference::convolve(reference::submanifold(sites, shape, {side, side}, {1, 1}),
                                       {c.depth, c.columns}, x, weight);
    for (int64_t i = 0; i < std::ssize(right); ++i) {
      double value =
          rounded(rounded(rounded(right[i]) * scale[i % c.columns]) + bias[i % c.columns]);
      if (!c.residual.empty()) value = std::max(rounded(value + x[i / c.columns * c.depth]), 0.0F);
      const double lowest = c.output == "signed" ? -128 : 0;
      const bool is_kept = 2 * value >= lowest + 257 || (2 * value <= -130 && c.output == "signed");
      right[i] = c.output == "real" || is_kept
                     ? value
                     : std::clamp(std::nearbyint(2 * value), lowest, lowest + 255) / 2;
    }
    expect_on_every_path(g.build(context),
                         {upload(context, x, {count, c.depth}), upload_sites(context, sites)},
                         right);
  }

  Random random{3};
};

TEST_P(IntegerTest, ALayerEqualsThePlainReferenceBitForBit) {
  const int64_t many = device == cpu() ? 530 : 140;
  check({4, 16, true, false, "", "unsigned"}, many);
  check({16, 32, false, false, "codes", "unsigned"}, 45);
  check({32, 64, false, false, "", "unsigned", true}, 45);
  check({5, 20, true, false, "", "real", true}, 45);
  check({1, 1, false, false, "real", "real"}, 45);
  check({7, 19, true, false, "codes", "signed"}, 45);
  check({70, 131, false, true, "", "signed"}, 20);
  check({33, 48, true, true, "real", "real"}, 20);
}

TEST_P(IntegerTest, TheLargestSumDoesNotSaturate) {
  constexpr int64_t kDepth = 65536;
  GraphWriter g(kDepth, {1});
  const auto codes =
      g.add("quantize", {"input"},
            {{"scale", g.keep(upload({}, Values(kDepth, 1), {kDepth}))}, {"signed", false}});
  const Json fields{{"weight", g.keep(int8_tensor(Values(kDepth, -128), {kDepth, 1}))},
                    {"scale", g.keep(upload({}, {1}, {1}))}};
  g.give(g.add("linear", {codes}, fields));
  if (device == cpu()) {
    expect_on_every_path(
        g.build(context),
        {upload(context, Values(kDepth, 255), {1, kDepth}), upload_sites(context, {{0, 0}}, 1)},
        {-255.0 * 128 * kDepth});
  }
  g.json["steps"][1].update({{"op", "conv"},
                             {"window", {{"kind", "submanifold"}, {"kernel", {3}}}},
                             {"weight", g.keep(int8_tensor(Values(3 * kDepth), {3, kDepth, 1}))}});
  EXPECT_ERROR(ValueError, "at most 65793 terms", g.build(context));
}

/// With the weights that the codes stand for, so that only the features' rounding differs.
struct TwinGraphs {
  explicit TwinGraphs(const GraphWriter& start) : real(start), integer(start) {}

  std::string add(const std::string& op, const std::vector<std::string>& inputs,
                  const Json& fields = Json::object()) {
    real.add(op, inputs, fields);
    return integer.add(op, inputs, fields);
  }

  std::string quantize(const std::string& step, int64_t width, bool is_signed) {
    const Json fields{{"scale", keep(upload({}, Values(width, 1), {width}))},
                      {"signed", is_signed}};
    std::string name = integer.add("quantize", {step}, fields);
    real.add("identity", {step});
    real.json["steps"].back()["name"] = name;
    return name;
  }

  /// Its weights are -1, 0 and 1, and mostly 0, so that every sum is exact in float32.
  std::string product(const std::string& input, const Json& window, const Dims& shape) {
    Values values(checked_product(shape).value());
    for (double& value : values) value = std::trunc(random_int(real.random, -8, 8) / 8.0);
    Json fields{{"weight", real.keep(upload({}, values, shape))}};
    integer.keep(Tensor::from_values({}, std::vector<int8_t>(values.begin(), values.end()), shape));
    if (!window.is_null()) fields["window"] = window;
    const char* const op = window.is_null() ? "linear" : "conv";
    real.add(op, {input}, fields);
    fields["scale"] = keep(upload({}, Values(shape.back(), 1), {shape.back()}));
    return integer.add(op, {input}, fields);
  }

  std::string keep(const Tensor& tensor) {
    real.keep(tensor);
    return integer.keep(tensor);
  }

  void give(const std::string& step) {
    real.give(step);
    integer.give(step);
  }

  GraphWriter real;
  GraphWriter integer;
};

TEST_P(IntegerTest, ValuesBeyondTheCodesAreKeptThroughEveryStep) {
  for (const bool has_edge : {true, false}) {
    GraphWriter start(3, {12, 12});
    Json same = same_window();
    Json down = halving_window();
    Json up = inverse_window();
    if (!has_edge) {
      start.json["input"] = {{"dtype", "float32"}, {"axes", 2}, {"channels", 3}};
      start.json["sites"] = Json::parse(R"([{"name": "even", "from": ["input"], "cell": [2, 2]}])");
      const Json offsets = Json::parse("[[1, 1], [0, 0], [0, 1], [1, 0]]");
      same = {{"kind", "listed"}, {"offsets", Json::parse("[[0, 1], [0, 0], [-1, 0], [1, -1]]")}};
      down = {{"kind", "listed"}, {"offsets", offsets}, {"onto", "even"}};
      up = {{"kind", "listed_inverse"}, {"offsets", offsets}, {"onto", "input"}};
    }
    const auto shape = [&](int64_t side, int64_t depth, int64_t columns) {
      return has_edge ? Dims{side, side, depth, columns} : Dims{4, depth, columns};
    };
    TwinGraphs g(start);
    const auto x = g.quantize("input", 3, true);
    const auto top = g.quantize(g.add("relu", {g.product(x, same, shape(3, 3, 18))}), 18, false);
    const auto low = g.quantize(g.product(top, down, shape(2, 18, 117)), 117, true);
    const auto block = g.add("add", {g.product(low, {}, {117, 117}), low});
    const auto back = g.product(g.quantize(block, 117, true), up, shape(2, 117, 5));
    const auto joined = g.add("concat", {g.quantize(g.add("relu", {back}), 5, false), top});
    g.give(g.product(joined, {}, {23, 4}));
    const auto line = [&] {
      return g.quantize(g.add("relu", {g.product(x, {}, {3, 64})}), 64, false);
    };
    g.give(g.add("concat", {line(), line()}));
    g.give(g.add("subtract", {g.add("columns", {top}, {{"indices", {17, 0, 17}}}), x}));
    const Network real = g.real.build({});
    const Network integer = g.integer.build(context);

    const int64_t count = device == cpu() ? 700 : 60;
    const std::vector<Dims> sites = random_sites(random, count, {device == cpu() ? 40 : 12, 12});
    // None beyond the range, then a few, most, and a NaN. No multiple of 5 is within the slack.
    for (const int64_t beyond : {int64_t{0}, int64_t{4}, 2 * count, int64_t{-1}}) {
      Values features(3 * count);
      for (double& value : features) value = static_cast<double>(5 * random_int(random, -1, 1));
      for (int64_t i = 0; i < std::abs(beyond); ++i) {
        features[random_int(random, 0, 3 * count - 1)] =
            beyond < 0 ? NAN : static_cast<double>(random_int(random, 26, 150) * (i % 2 * 10 - 5));
      }
      const auto outputs = [&](const Context& where, const Network& network) {
        std::vector<std::optional<double>> all;
        for (const NetworkOutput& output : network(where, upload(where, features, {count, 3}),
                                                   upload_sites(where, sites), Dims{40, 12})) {
          for (const double value : download(output.features))
            all.push_back(std::isnan(value) ? std::nullopt : std::optional(value));
        }
        return all;
      };
      const auto right = outputs({}, real);
      EXPECT_EQ(std::ranges::count(right, std::optional<double>()) > 0, beyond < 0);
      for_each_simd_target(device,
                           [&] { EXPECT_TRUE(outputs(context, integer) == right) << beyond; });
    }
  }
}

TEST_P(IntegerTest, QuantisingKeepsWithinTheBudgetAndSurvivesAFile) {
  const Network real = mixed_graph().build(context);
  const std::vector samples{random_input(context, 60)};
  const Network small = real.quantized(context, samples, 0.2);
  EXPECT_EQ(small.precision(), DType::kInt8);
  const Quantization report = small.quantization().value();
  EXPECT_EQ(std::ranges::count(report.layers, true, &LayerError::is_integer), 6);
  const NetworkOutputs right = run(context, real, samples[0]);
  const NetworkOutputs outputs = run(context, small, samples[0]);
  const NetworkOutputs loaded =
      run(context, Network::from_bytes(context, small.to_bytes()), samples[0]);
  for (size_t i = 0; i < right.size(); ++i) {
    EXPECT_TRUE(is_close(outputs[i].features, download(right[i].features), report.error * 1.001));
    EXPECT_EQ(download(loaded[i].features), download(outputs[i].features));
  }
  EXPECT_LT(report.error, 0.05);
  EXPECT_ERROR(ValueError, "already", small.quantized(context, samples));
  EXPECT_ERROR(ValueError, "at least one input", real.quantized(context, {}));
}

TEST_P(IntegerTest, AFaintInputRunsWithRealFeatures) {
  GraphWriter g(2, {4});
  g.give(g.add("linear", {"input"}, {{"weight", g.keep(upload({}, {0.3, 0.7}, {2, 1}))}}));
  const auto input = [&](double first, double second) {
    return NetworkInput{upload(context, {first, second, first / 3, second / 7}, {2, 2}),
                        upload_sites(context, {{0, 0}, {0, 1}}, 1)};
  };
  const Network small = g.build(context).quantized(context, std::vector{input(1000, 1)});
  ASSERT_EQ(small.precision(), DType::kInt8);
  EXPECT_TRUE(is_close(small(context, input(0, 1))[0].features, {0.7, 0.1}, 0.02));
}

SKERRY_TEST_ON(places(), IntegerTest);

}  // namespace
}  // namespace skerry::testing
