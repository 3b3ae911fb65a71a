#include "skerry/conv/gather_gemm_scatter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/conv.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class GatherGemmScatterTest : public OnDevice {
 protected:
  Tensor list(const Dims& rows, DType dtype = DType::kInt32) {
    return upload_indices(context, rows, {std::ssize(rows)}, dtype);
  }

  /// Checks a random call. To the reference it is a layer with one offset: NN is its forward pass,
  /// NT the gradient of its features and TN that of its weight.
  void expect_matches(GemmForm form, DType dtype, int64_t count, int64_t depth, int64_t width,
                      bool gathers, bool scatters) {
    SCOPED_TRACE(::testing::Message()
                 << "form " << int(form) << ", " << count << " x " << depth << " x " << width);
    const int64_t a_height = gathers ? count / 2 + 3 : count;
    const int64_t other_height = scatters ? count + 5 : count;
    Dims a_rows(count);
    Dims other_rows(other_height);
    std::iota(a_rows.begin(), a_rows.end(), 0);
    std::iota(other_rows.begin(), other_rows.end(), 0);
    if (gathers) std::ranges::generate(a_rows, [&] { return random_int(random, 0, a_height - 1); });
    if (scatters) std::ranges::shuffle(other_rows, random);
    other_rows.resize(count);

    const bool outer = form == GemmForm::kTN;
    const bool swaps = form == GemmForm::kNT;
    const Dims b_shape = outer   ? Dims{other_height, width}
                         : swaps ? Dims{width, depth}
                                 : Dims{depth, width};
    const Dims shape{outer ? depth : other_height, width};
    const Values a_values = random_values(random, a_height * depth, dtype);
    const Values b_values = random_values(random, b_shape[0] * b_shape[1], dtype);
    const Values c = random_values(random, shape[0] * width, dtype);

    reference::Layer layer;
    layer.out.resize(other_height);
    for (int64_t r = 0; r < count; ++r) {
      layer.pairs.push_back(
          {0, swaps ? other_rows[r] : a_rows[r], swaps ? a_rows[r] : other_rows[r]});
    }
    const Values product =
        outer ? reference::convolve_backward(layer, {depth, width}, b_values, a_values, c).weight
        : swaps
            ? reference::convolve_backward(layer, {width, depth}, a_values, c, b_values).features
            : reference::convolve(layer, {depth, width}, a_values, b_values);
    std::vector<bool> written(shape[0], outer);
    if (!outer) std::ranges::for_each(other_rows, [&](int64_t row) { written[row] = true; });
    Values expected = c;
    for (size_t i = 0; i < c.size(); ++i) {
      if (written[i / width]) expected[i] = 0.75 * product[i] - 2 * c[i];
    }

    GatherGemmScatterOptions options{
        .c = upload(context, c, shape, dtype), .form = form, .alpha = 0.75, .beta = -2};
    if (gathers) options.a_rows = list(a_rows, DType::kInt64);
    if (scatters) (outer ? options.b_rows : options.c_rows) = list(other_rows);
    const Tensor left = upload(context, a_values, {a_height, depth}, dtype);
    const Tensor right = upload(context, b_values, b_shape, dtype);
    for_each_simd_target(device, [&] {
      EXPECT_TRUE(
          is_close(same_bits_every_way(
                       device, [&] { return gather_gemm_scatter(context, left, right, options); }),
                   expected));
    });
    // In place, and in an odd layout.
    const Layout layout = kOddLayouts[random_int(random, 0, kOddLayouts.size() - 1)];
    options.out = options.c = relaid(context, upload(context, c, shape, dtype), layout);
    gather_gemm_scatter(context, relaid(context, left, layout), relaid(context, right, layout),
                        options);
    EXPECT_TRUE(is_close(options.out.value(), expected));
  }

  Random random{7};
  const Tensor a = upload(context, {1, 2, 3}, {3, 1});
  const Tensor b = upload(context, {10}, {1, 1});
};

TEST_P(GatherGemmScatterTest, MatchesTheReferenceInEveryForm) {
  for (const GemmForm form : {GemmForm::kNN, GemmForm::kNT, GemmForm::kTN}) {
    for (int trial = 0; trial < 8; ++trial) {
      expect_matches(form, kRealDtypes[trial % 4], random_int(random, 1, 70),
                     random_int(random, 1, 80), random_int(random, 1, 80), trial / 2 % 2 == 0,
                     trial < 4);
    }
    expect_matches(form, DType::kFloat16, 40, 64, 32, true, true);
    for (const bool listed : {false, true}) {
      expect_matches(form, DType::kFloat32, device == cpu() ? 7000 : 700, 5, 3, listed, listed);
      expect_matches(form, DType::kFloat32, 0, 5, 3, listed, listed);
      expect_matches(form, DType::kFloat32, 4, 0, 3, listed, listed);
    }
  }
}

TEST_P(GatherGemmScatterTest, LongSumsDoNotDrift) {
  const int64_t count = device == cpu() ? 1 << 22 : 1 << 14;
  const Tensor tenths = upload(context, {0.1}, {1, 1}).as_strided({count, 1}, {0, 1});
  const double product = double{0.1F} * 0.1F;
  EXPECT_TRUE(is_close(gather_gemm_scatter(context, tenths, tenths, {.form = GemmForm::kTN}),
                       {count * product}));
  const Tensor row = tenths.as_strided({1, 1 << 13}, {0, 0});
  EXPECT_TRUE(is_close(gather_gemm_scatter(context, row, row, {.form = GemmForm::kNT}),
                       {(1 << 13) * product}));
}

TEST_P(GatherGemmScatterTest, RowsOutsideTheListComeFromOutThenCThenZeros) {
  const Tensor rows = list({4, 0, 2});
  EXPECT_THAT(download(gather_gemm_scatter(context, a, b, {.c_rows = rows})),
              ElementsAre(20, 0, 30, 0, 10));
  const Tensor c = upload(context, {NAN, 7, NAN, 7, NAN}, {5, 1});
  EXPECT_THAT(download(gather_gemm_scatter(context, a, b, {.c = c, .c_rows = rows})),
              ElementsAre(20, 7, 30, 7, 10));
  const Tensor out = upload(context, Values(5, 9), {5, 1});
  gather_gemm_scatter(context, a, b, {.c = c, .c_rows = rows, .out = out});
  EXPECT_THAT(download(out), ElementsAre(20, 9, 30, 9, 10));
}

TEST_P(GatherGemmScatterTest, ReadsInputsThatOutOverlapsAsTheyWere) {
  const Tensor reversed = a.as_strided({3, 1}, {-1, 1}, 2);
  gather_gemm_scatter(context, a, b,
                      {.c = reversed, .a_rows = list({1, 2, 0}), .beta = 1, .out = a});
  EXPECT_THAT(download(a), ElementsAre(23, 32, 11));
}

TEST_P(GatherGemmScatterTest, MemoryFollowsTheListedRowsInAnyLayout) {
  constexpr int64_t kRows = 1 << 19;
  const Tensor memory = Tensor::zeros(context, {2, kRows}, DType::kFloat32);
  fill32(stream, memory.view<float>(), 0x3f800000);  // Ones.
  const Tensor table = memory.as_strided({kRows, 2}, {1, kRows});
  const Tensor square = upload(context, {1, 2, 3, 4}, {2, 2});
  device.pool().reset_peak();
  const int64_t before = device.pool().stats().bytes_in_use;
  gather_gemm_scatter(
      context, table, square,
      {.c = table, .a_rows = list({7}), .c_rows = list({1}), .beta = 10, .out = table});
  const Tensor outer = gather_gemm_scatter(
      context, table, table, {.form = GemmForm::kTN, .a_rows = list({1}), .b_rows = list({2})});
  EXPECT_LT(device.pool().stats().peak_bytes_in_use - before, kRows);
  EXPECT_THAT(download(table.as_strided({3, 2}, {1, kRows})), ElementsAre(1, 1, 14, 16, 1, 1));
  EXPECT_THAT(download(outer), ElementsAre(14, 14, 16, 16));
}

TEST_P(GatherGemmScatterTest, RefusesBadArgumentsAndLeavesOutAlone) {
  const Tensor out = upload(context, {7, 8, 9}, {3, 1});
  const auto run = [&](GatherGemmScatterOptions options) {
    options.out = out;
    return gather_gemm_scatter(context, a, b, options);
  };
  EXPECT_ERROR(IndexError, "a_rows[1] is 3, but must be at least 0 and below 3",
               run({.a_rows = list({0, 3, 4})}));
  EXPECT_ERROR(IndexError, "a_rows[2] is 4294967296",
               run({.a_rows = list({0, 1, int64_t{1} << 32}, DType::kInt64)}));
  EXPECT_ERROR(IndexError, "c_rows[2] is -1", run({.c_rows = list({0, 1, -1})}));
  EXPECT_ERROR(ValueError, "c_rows must be distinct, but has 2 more than once",
               run({.c_rows = list({2, 0, 2})}));
  EXPECT_ERROR(ValueError, "a gives 3 rows but c_rows gives 2", run({.c_rows = list({0, 1})}));
  EXPECT_ERROR(ValueError, "a gives 3 rows but b gives 1", run({.form = GemmForm::kTN}));
  EXPECT_ERROR(ValueError, "only form TN takes b_rows", run({.b_rows = list({0})}));
  EXPECT_ERROR(ValueError, "form TN takes no c_rows",
               run({.form = GemmForm::kTN, .c_rows = list({0})}));
  EXPECT_ERROR(ValueError, "beta is 1, but there is no c", run({.beta = 1}));
  EXPECT_ERROR(ValueError, "c must have shape [3, 1]", run({.c = b}));
  EXPECT_ERROR(TypeError, "a_rows must be int32 or int64",
               run({.a_rows = upload(context, {0}, {1})}));
  EXPECT_ERROR(ValueError, "form NN cannot multiply a of shape [3, 1] by b of shape [3, 1]",
               gather_gemm_scatter(context, a, a));
  EXPECT_THAT(download(out), ElementsAre(7, 8, 9));
}

SKERRY_TEST_ON(places(), GatherGemmScatterTest);

}  // namespace
}  // namespace skerry::testing
