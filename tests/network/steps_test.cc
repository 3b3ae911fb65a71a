#include <cmath>
#include <functional>

#include "network/graphs.h"
#include "support/devices.h"

namespace skerry::testing {
namespace {

class StepsTest : public OnDevice {};

struct Curve {
  std::string op;
  std::function<double(double)> right;
  Json fields = Json::object();
};

double softplus(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }

std::vector<Curve> curves() {
  return {
      {"relu", [](double x) { return x < 0 ? 0 : x; }},
      {"leaky_relu", [](double x) { return x < 0 ? x / 4 : x; }, {{"slope", 0.25}}},
      {"clamp", [](double x) { return x > 2 ? 2 : x; }, {{"high", 2}}},
      {"elu", [](double x) { return x < 0 ? 2 * std::expm1(x) : x; }, {{"alpha", 2}}},
      {"gelu", [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
      {"gelu_tanh",
       [](double x) { return x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))); }},
      {"silu", [](double x) { return x / (1 + std::exp(-x)); }},
      {"mish", [](double x) { return x * std::tanh(softplus(x)); }},
      {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"softplus", softplus, {{"threshold", 20}}},
      {"hardswish",
       [](double x) {
         return x * (x < -3 ? 0 : x > 3 ? 6 : x + 3) / 6;
       }},
      {"abs", [](double x) { return std::abs(x); }},
      {"exp", [](double x) { return std::exp(x); }},
      {"log", [](double x) { return std::log(x); }},
      {"sqrt", [](double x) { return std::sqrt(x); }},
      {"reciprocal", [](double x) { return 1 / x; }},
      {"pow", [](double x) { return x * x * x; }, {{"exponent", 3}}},
  };
}

TEST_P(StepsTest, FunctionsAreRightAtEveryMagnitude) {
  Values x{0, NAN, INFINITY, -INFINITY};
  for (int power = -80; power <= 28; ++power) {
    for (const double sign : {-1, 1})
      x.push_back(static_cast<float>(sign * std::exp2(power / 4.0)));
  }
  GraphWriter g(std::ssize(x), {1});
  for (const Curve& curve : curves()) g.give(g.add(curve.op, {"input"}, curve.fields), "rows");
  const Network network = g.build(context);
  for_each_simd_target(device, [&] {
    const auto outputs = network(context, upload(context, x, {1, std::ssize(x)}),
                                 upload_sites(context, {{0, 0}}, 1));
    auto output = outputs.begin();
    for (const Curve& curve : curves()) {
      const Values actual = download(output++->features);
      const double floor = curve.op.starts_with("gelu") ? 1e-6 : 1e-36;
      for (size_t i = 0; i < x.size(); ++i) {
        const double right = curve.right(x[i]);
        const double rounded = std::abs(right) > 3.4e38 ? right * INFINITY : right;
        EXPECT_TRUE(actual[i] == rounded || (std::isnan(actual[i]) && std::isnan(right)) ||
                    std::abs(actual[i] - right) <= 1e-6 * std::abs(right) + floor)
            << curve.op << "(" << x[i] << ") is " << right << ", got " << actual[i];
      }
    }
  });
}

TEST_P(StepsTest, GroupsAndPairsOfChannels) {
  const double e = std::exp(1);
  const std::vector<std::pair<std::string, Values>> grouped{
      {"sum", {7, -2}},
      {"max", {4, -1}},
      {"min", {3, -1}},
      {"norm", {5, std::sqrt(2)}},
      {"softmax", {1 / (1 + e), e / (1 + e), 0.5, 0.5}},
      {"log_softmax", {-std::log(1 + e), 1 - std::log(1 + e), -std::log(2), -std::log(2)}}};
  const std::vector<std::pair<std::string, Values>> binary{
      {"add", {6, 7, 2, 2}},         {"subtract", {0, -1, 4, 4}}, {"multiply", {9, 12, -3, -3}},
      {"divide", {1, 0.75, -3, -3}}, {"maximum", {3, 4, 3, 3}},   {"minimum", {3, 3, -1, -1}}};
  GraphWriter g(4, {1});
  const auto first = g.add("columns", {"input"}, {{"indices", {0}}});
  for (const auto& entry : grouped) g.give(g.add(entry.first, {"input"}, {{"group", 2}}));
  for (const auto& entry : binary) g.give(g.add(entry.first, {first, "input"}));
  g.give(g.add("layer_norm", {"input"}, {{"group", 2}, {"epsilon", 0.75}}));
  const auto outputs = g.build(context)(context, upload(context, {3, 4, -1, -1}, {1, 4}),
                                        upload_sites(context, {{0, 0}}, 1));
  for (size_t i = 0; i < 6; ++i) {
    EXPECT_TRUE(is_close(outputs[i].features, grouped[i].second)) << grouped[i].first;
    EXPECT_TRUE(is_close(outputs[6 + i].features, binary[i].second)) << binary[i].first;
  }
  EXPECT_TRUE(is_close(outputs[12].features, {-0.5, 0.5, 0, 0}));
}

// Giving every step as an output leaves nothing to fuse, overwrite or share.
TEST_P(StepsTest, RandomGraphsGiveWhatTheirStepsGiveOneByOne) {
  const NetworkInput input = random_input(context, 25);
  for (int seed = 0; seed < (device == cpu() ? 60 : 4); ++seed) {
    GraphWriter g(4, {16, 12});
    g.random.seed(seed);
    std::vector<std::pair<std::string, int64_t>> made{{"input", 4}};
    const auto recent = [&] {
      return made[std::max<int64_t>(
          0, std::ssize(made) - 1 - random_int(g.random, 0, 2) * random_int(g.random, 0, 2))];
    };
    while (made.size() < 16) {
      const auto [x, width] = recent();
      const auto [y, other] = recent();
      const int64_t kind = random_int(g.random, 0, 7);
      if (kind < 2) made.emplace_back(g.conv(x, same_window(), {3, 3, width, other}), other);
      if (kind == 2) made.emplace_back(g.norm(x, width), width);
      if (kind == 3) made.emplace_back(g.add(seed % 2 == 0 ? "relu" : "tanh", {x}), width);
      if (kind == 4 && width == other) made.emplace_back(g.add("add", {x, y}), width);
      if (kind == 5 && width == other) made.emplace_back(g.add("subtract", {x, y}), width);
      if (kind == 6 && width + other < 20)
        made.emplace_back(g.add("concat", {x, y}), width + other);
      if (kind == 7)
        made.emplace_back(g.add("columns", {x}, {{"indices", {width - 1, 0, 1, 2}}}), 4);
    }
    g.give(made[15].first);
    g.give(made[random_int(g.random, 0, 14)].first);
    const NetworkOutputs fused = run(context, g.build(context), input);
    g.json.erase("outputs");
    for (const auto& step : made) g.give(step.first);
    const NetworkOutputs plain = run(context, g.build(context), input);
    for (const NetworkOutput& output : fused)
      ASSERT_TRUE(is_close(output.features, download(plain[output.name].features))) << g.json;
  }
}

SKERRY_TEST_ON(places(), StepsTest);

}  // namespace
}  // namespace skerry::testing
