#include "skerry/rows/optimizers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/rows/fixture.h"
#include "skerry/rows/gradient_norm.h"

namespace skerry::testing {
namespace {

enum class Kind : uint8_t { kDense, kExact, kLazy };

class OptimizerTest : public RowsFixture {
 protected:
  static constexpr int64_t kHeight = 10;

  /// A parameter with its state, and the same in the reference.
  struct Model {
    Tensor p, m, v, sums;
    LambState lamb;
    Tensor step;
    MixedPrecision mixed;
    reference::Optimizer expected;
  };

  Model make_model(const Values& values, const Dims& shape, DType dtype) {
    const DType sums = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    const Values zeros(values.size());
    Model model{matrix(values, shape, dtype),
                matrix(zeros, shape, sums),
                matrix(zeros, shape, sums),
                matrix(Values(shape[0]), {shape[0]}, sums),
                {},
                ids({0}),
                {},
                {values, zeros, zeros, 0.1, 0.05}};
    model.lamb = {model.m, model.v, matrix({model.expected.b1}, {1}, DType::kFloat64),
                  upload(context, {model.expected.b2}, {}, sums)};
    if (dtype != sums) model.mixed.master = matrix(values, shape, sums);
    return model;
  }

  static LambOptions lamb_options(const reference::Optimizer& o, bool lazy = false) {
    return {o.lr, o.wd, o.b1, o.b2, o.eps, false, lazy};
  }

  using Step = std::function<void(Model&, const Gradient&, const reference::RowMap&, bool lazy)>;

  /// Takes three steps with each kind of gradient, in every format.
  void expect_like_reference(const Step& step) {
    int round = 0;
    for_each_format([&](DType dtype, int64_t width) {
      const auto kind = static_cast<Kind>((round + round / 3) % 3);
      ++round;
      Model model =
          make_model(random_values(random, kHeight * width, dtype), {kHeight, width}, dtype);
      model.mixed.grad_scale = upload(context, {4}, {});
      for (int i = 0; i < 3; ++i) {
        const Dims rows = kind == Kind::kDense ? Dims{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
                                               : random_ids(kHeight, kHeight);
        const Values values = random_values(random, kHeight * width, dtype);
        const Tensor g = matrix(values, {kHeight, width}, dtype);
        reference::RowMap expected{width};
        for (int64_t k = 0; k < kHeight; ++k) {
          expected.add(rows[k], 0.25, values, k);
          if (kind == Kind::kExact) expected.add(k, 0, values, k);
        }
        step(model,
             kind == Kind::kDense ? Gradient(g) : SelectedRows(context, ids(rows), g, kHeight),
             expected, kind == Kind::kLazy);
      }
      EXPECT_TRUE(is_close(model.p, model.expected.p));
      EXPECT_TRUE(is_close(model.mixed.master.value_or(model.p), model.expected.p));
      EXPECT_TRUE(is_close(model.m, model.expected.m));
    });
  }
};

TEST_P(OptimizerTest, LambWorkedExample) {
  const SelectedRows g(context, ids({2, 0, 2}),
                       upload(context, {1, 0, 1, -2, 1, 1}, {3, 2}, DType::kFloat64), 3);
  const auto after_step = [&](bool lazy) {
    Model model = make_model({3, 4, 1, 2, 0, 1}, {3, 2}, DType::kFloat64);
    model.lamb.b1pow = upload(context, {0.9}, {1}, DType::kFloat64);
    model.lamb.b2pow = upload(context, {0.999}, {1}, DType::kFloat64);
    lamb_step(context, model.p, g, model.lamb, {.lr = 0.1, .lazy = lazy});
    EXPECT_THAT(download(model.lamb.b2pow), ElementsAre(0.999 * 0.999));
    return download(model.p);
  };
  EXPECT_THAT(after_step(false),
              printed_as({2.713371, 4.267149, 0.997217, 1.994434, -0.278280, 0.718937}));
  EXPECT_THAT(after_step(true), printed_as({2.634236, 4.340906, 1, 2, -0.070358, 0.928938}));
}

TEST_P(OptimizerTest, LambMatchesTheReference) {
  for (const double wd : {0.05, 0.0}) {
    expect_like_reference([&](Model& model, const Gradient& g, const auto& expected, bool lazy) {
      model.expected.wd = wd;
      LambOptions options = lamb_options(model.expected, lazy);
      options.always_adapt = expected.width % 2 == 1;
      lamb_step(context, model.p, g, model.lamb, options, model.mixed);
      model.expected.lamb(expected, lazy, options.always_adapt);
      EXPECT_TRUE(is_close(model.v, model.expected.v));
    });
  }
}

TEST_P(OptimizerTest, AdamMatchesTheReference) {
  expect_like_reference([&](Model& model, const Gradient& g, const auto& expected, bool lazy) {
    reference::Optimizer& o = model.expected;
    const bool decoupled = o.steps == 1;
    adam_step(context, model.p, g, {model.m, model.v, model.step},
              {o.lr, o.wd, o.b1, o.b2, o.eps, decoupled, lazy}, model.mixed);
    o.adam(expected, decoupled);
  });
}

TEST_P(OptimizerTest, SgdMatchesTheReference) {
  expect_like_reference([&](Model& model, const Gradient& g, const auto& expected, bool lazy) {
    reference::Optimizer& o = model.expected;
    const bool nesterov = o.steps++ == 1;
    sgd_step(context, model.p, g, model.m, {o.lr, o.wd, 0.7, nesterov, lazy}, model.mixed);
    o.sgd(expected, 0.7, nesterov);
  });
}

TEST_P(OptimizerTest, RowwiseAdagradMatchesTheReference) {
  expect_like_reference([&](Model& model, const Gradient& g, const auto& expected, bool lazy) {
    if (!lazy && std::holds_alternative<SelectedRows>(g)) return;
    reference::Optimizer& o = model.expected;
    rowwise_adagrad_step(context, model.p, g, model.sums, {o.lr, o.wd, o.eps}, model.mixed);
    o.rowwise_adagrad(expected);
    EXPECT_TRUE(is_close(model.sums, Values(o.v.begin(), o.v.begin() + kHeight)));
  });
}

// Many pieces, more rows than one run of squares, and a row that is longer than a piece.
TEST_P(OptimizerTest, LargeLambStepsAreAccurateAndRepeat) {
  const int64_t size = device == cpu() ? 150'000 : 18'000;
  const Values p(size, 0.1F);
  const Values g = random_values(random, size, DType::kFloat32);
  for (const Dims& shape : {Dims{size}, Dims{size / 12, 12}, Dims{1, size}}) {
    const int64_t width = size / shape[0];
    Dims rows(shape[0]);
    std::iota(rows.rbegin(), rows.rend(), 0);
    if (shape.size() == 1) std::ranges::reverse(rows);
    reference::Optimizer expected = make_model(p, shape, DType::kFloat32).expected;
    expected.lamb(reference::merge(rows, g, width), false, false);
    const Tensor values = upload(context, g, shape);
    const Gradient gradient =
        shape.size() == 1 ? Gradient(values) : SelectedRows(context, ids(rows), values, shape[0]);
    const auto run = [&] {
      const Model model = make_model(p, shape, DType::kFloat32);
      lamb_step(context, model.p, gradient, model.lamb, lamb_options(expected));
      return model.p;
    };
    EXPECT_TRUE(
        is_close(device == cpu() ? same_bits_every_way(device, run) : run(), expected.p, 1e-6));
  }
}

TEST_P(OptimizerTest, ZeroNormsGiveATrustRatioOfOne) {
  const Model model = make_model({0, 0, 3, 4}, {2, 2}, DType::kFloat32);
  const SelectedRows g(context, ids({0, 1}), upload(context, {1, 1, 0, 0}, {2, 2}), 2);
  LambOptions options{.lr = 0.1, .wd = 0, .b1 = 0.8, .b2 = 1, .always_adapt = true, .lazy = true};
  EXPECT_ERROR(ValueError, "lamb_step: b2 must be in [0, 1), got 1",
               lamb_step(context, model.p, g, model.lamb, options));
  options.b2 = 0.95;
  lamb_step(context, model.p, g, model.lamb, options);
  EXPECT_THAT(download(model.p), ElementsAre(DoubleNear(-0.1, 1e-6), DoubleNear(-0.1, 1e-6), 3, 4));
}

TEST_P(OptimizerTest, TheTrustRatioHoldsWhereSquaresLeaveFloat32) {
  for (const double unit : {0x1p-100, 0x1p-70, 0x1p100}) {
    for (const bool lazy : {false, true}) {
      Model model = make_model({3 * unit, 4 * unit}, {1, 2}, DType::kFloat32);
      const SelectedRows g(context, ids({0}), upload(context, {1, -1}, {1, 2}), 1);
      lamb_step(context, model.p, g, model.lamb, lamb_options(model.expected, lazy));
      model.expected.lamb(reference::merge({0}, {1, -1}, 2), lazy, false);
      EXPECT_TRUE(is_close(model.p, model.expected.p)) << unit;
    }
  }
}

TEST_P(OptimizerTest, SkippedEmptyPendingAndRefusedStepsChangeNothing) {
  const Model model = make_model({1, 2}, {2, 1}, DType::kFloat32);
  const Tensor g = upload(context, {INFINITY, 1}, {2, 1});
  const std::array<bool, 1> yes{true};
  for (const Tensor& flag : {upload(context, {1}, {}), Tensor::from_values(context, yes, {1})}) {
    const MixedPrecision skip{.skip_update = flag};
    lamb_step(context, model.p, g, model.lamb, {}, skip);
    lamb_step(context, model.p, SelectedRows(context, ids({1, 0}), g, 2), model.lamb,
              {.lazy = true}, skip);
    adam_step(context, model.p, g, {model.m, model.v, model.step}, {}, skip);
    sgd_step(context, model.p, g, model.m, {.momentum = 0.5}, skip);
    rowwise_adagrad_step(context, model.p, g, model.sums, {}, skip);
  }
  lamb_step(context, model.p, SelectedRows(context, ids({}), upload(context, {}, {0, 1}), 2),
            model.lamb);
  const PendingStep never_applied = prepare_lamb_step(context, model.p, g, model.lamb);
  EXPECT_ERROR(ValueError, "eps must be finite and positive",
               lamb_step(context, model.p, g, model.lamb, {.eps = 1e-60}));
  EXPECT_ERROR(ValueError, "lr must be finite", sgd_step(context, model.p, g, {}, {.lr = NAN}));
  EXPECT_ERROR(ValueError, "m and v share memory",
               adam_step(context, model.p, g, {model.m, model.m, model.step}));
  EXPECT_ERROR(ValueError, "v is read-only",
               adam_step(context, model.p, g, {model.m, model.v.as_read_only(), model.step}));
  EXPECT_ERROR(ValueError, "g must have shape [2, 1], got [3, 1]",
               sgd_step(context, model.p, SelectedRows(context, ids({2, 0}), g, 3), {}));
  EXPECT_THAT(download(model.p), ElementsAre(1, 2));
  for (const Tensor& state : {model.m, model.v, model.sums}) {
    EXPECT_THAT(download(state), ElementsAre(0, 0));
  }
  EXPECT_THAT(download(model.lamb.b1pow), ElementsAre(0.8));
  EXPECT_THAT(download_indices(model.step), ElementsAre(0));
}

TEST_P(OptimizerTest, AGradientMayViewItsParameter) {
  const Tensor p = upload(context, {1, 2, 3}, {3, 1});
  PendingStep step = prepare_sgd_step(
      context, p, SelectedRows(context, ids({1, 2}), p.slice(0, {.stop = 2}), 3), {}, {.lr = 1});
  step.apply();
  EXPECT_ERROR(ValueError, "applied already", step.apply());
  EXPECT_THAT(download(p), ElementsAre(1, 1, 1));
}

TEST_P(OptimizerTest, ClippingAddsRepeatedRowsBeforeItSquaresThem) {
  const SelectedRows g(context, ids({1, 1, 4}), upload(context, {1, 0, 2, 0, 0, 4}, {3, 2}), 5);
  const std::vector<Gradient> alone{g};
  EXPECT_THAT(download(clip_grad_norm(context, alone, 9)), ElementsAre(5));
  EXPECT_THAT(download(clip_grad_norm(context, alone, 1)), ElementsAre(5));
  EXPECT_THAT(download(merge(context, g).values()), printed_as({0.6, 0, 0, 0.8}));
}

TEST_P(OptimizerTest, ClippingTakesAnyMixOfGradients) {
  // The sum of the halves is too large for a half, and the factor too small.
  const Tensor halves = upload(context, {49152, 49152}, {2}, DType::kFloat16);
  const Tensor wide = matrix({0, -131072}, {1, 2}, DType::kFloat64);
  std::vector<Gradient> mix{SelectedRows(context, ids({7, 7}), halves, 9), wide,
                            upload(context, {}, {0, 3}), upload(context, {0}, {})};
  EXPECT_THAT(download(total_norm(context, mix, INFINITY)), ElementsAre(131072));
  EXPECT_THAT(download(total_norm(context, mix, 1)), ElementsAre(229376));
  EXPECT_THAT(download(total_norm(context, {})), ElementsAre(0));
  EXPECT_ERROR(ValueError, "ord must be positive, got 0", total_norm(context, mix, 0));
  EXPECT_ERROR(ValueError, "max_norm must not be negative", clip_grad_norm(context, mix, -1));
  mix.emplace_back(upload(context, {0}, {1}).as_read_only());
  EXPECT_ERROR(ValueError, "gradients[4] is read-only", clip_grad_norm(context, mix, 1));
  mix.pop_back();
  EXPECT_THAT(download(clip_grad_norm(context, mix, 5.0 / 1024)), printed_as({163840}));
  EXPECT_THAT(download(halves), ElementsAre(1.5 / 1024, 1.5 / 1024));
  EXPECT_THAT(download(wide), printed_as({0, -4.0 / 1024}));
}

TEST_P(OptimizerTest, AMasterFollowsOnlyTheElementsThatWereWritten) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for_each_simd_target(device, [&] {
      const Tensor master = upload(context, {1.0001, 1.0001}, {2});
      sgd_step(context, upload(context, {1, 5}, {2}, dtype), upload(context, {1, 1}, {2}, dtype),
               {}, {.lr = 0.25}, {.master = master, .master_follows = true});
      EXPECT_THAT(download(master), printed_as({0.7501, 4.75}));
    });
  }
}

SKERRY_TEST_ON(places(), OptimizerTest);

}  // namespace
}  // namespace skerry::testing
