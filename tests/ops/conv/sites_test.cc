#include "skerry/conv/sites.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ops/conv/layers.h"
#include "skerry/conv/sparse_conv.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class SitesTest : public OnDevice {
 protected:
  /// On both sides of 0, in no order, and with repeats.
  Sites cloud(int64_t count, int64_t axes, int64_t side) {
    Sites sites = random_sites(random, count, 2, Dims(axes, side));
    for (auto& site : sites)
      std::for_each(site.begin() + 1, site.end(), [&](int64_t& place) { place -= side / 2; });
    return sites;
  }

  Tensor line(const Dims& places, DType dtype = DType::kInt32) const {
    Sites sites;
    for (const int64_t place : places) sites.push_back({0, place});
    return upload_sites(context, sites, 1, dtype);
  }

  Dims derived(const Dims& places, const SiteRule& rule) const {
    return download_indices(derive_sites(context, line(places), rule).select(1, 1));
  }

  void expect_layer(const Layer& layer) {
    const reference::Channels channels{3, 2};
    const Rulebook& book = layer.book;
    EXPECT_EQ(book.num_pairs(), std::ssize(layer.expected.pairs));
    const Values x = random_values(random, book.num_inputs() * 3, DType::kFloat32);
    const Values w = random_values(random, layer.expected.offsets * 6, DType::kFloat32);
    const Values dy = random_values(random, book.num_outputs() * 2, DType::kFloat32);
    const Tensor features = upload(context, x, {book.num_inputs(), 3});
    const Tensor weight = upload(context, w, layer.weight_shape(channels));
    EXPECT_TRUE(is_close(sparse_conv(context, features, weight, book),
                         reference::convolve(layer.expected, channels, x, w)));
    const auto grads = sparse_conv_backward(context, upload(context, dy, {book.num_outputs(), 2}),
                                            features, weight, book);
    const auto right = reference::convolve_backward(layer.expected, channels, dy, x, w);
    EXPECT_TRUE(is_close(grads.features.value(), right.features));
    EXPECT_TRUE(is_close(grads.weight.value(), right.weight));
  }

  Random random{3};
};

TEST_P(SitesTest, ListedOffsetsMatchTheReference) {
  for (int trial = 0; trial < (device == cpu() ? 48 : 12); ++trial) {
    const int64_t axes = std::array{1, 2, 3, 6}[trial % 4];
    const int64_t side = std::array{700, 30, 9, 3}[trial % 4];
    const int64_t count = device == cpu() ? 1100 : 150;
    const int64_t stride = trial % 3 == 0 ? random_int(random, 1, 3) : 1;
    std::set<Dims> distinct;
    for (auto& site : cloud(7, axes, 5)) distinct.emplace(site.begin() + 1, site.end());
    std::vector<Dims> offsets(distinct.begin(), distinct.end());
    Sites in = cloud(count, axes, side);
    if (trial % 3 == 1) {  // The kind whose search is halved: mirrored, in place, without repeats.
      std::erase_if(offsets, [&](const Dims& offset) { return offset <= Dims(axes, 0); });
      std::ranges::shuffle(offsets, random);
      offsets.emplace_back(axes, 0);
      for (int64_t q = std::ssize(offsets) - 1; q-- > 0;) {
        offsets.push_back(offsets[q]);
        for (int64_t& step : offsets.back()) step = -step;
      }
      std::erase_if(in, [seen = std::make_shared<std::set<Dims>>()](const Dims& site) {
        return !seen->insert(site).second;
      });
    } else {
      std::ranges::shuffle(offsets, random);
    }
    const Sites out = trial % 3 == 0 ? cloud(count / 2, axes, side) : in;
    const Tensor fine = upload_sites(context, in, axes, trial < 6 ? DType::kInt32 : DType::kInt64);
    const Tensor coarse = trial % 3 == 0 ? upload_sites(context, out, axes) : fine;
    const Layer layer{Rulebook::between(context, fine, coarse, offsets, stride),
                      reference::between(in, out, offsets, stride)};
    SCOPED_TRACE(trial);
    expect_layer(layer);
    expect_layer(layer.inverse(context));
  }
}

TEST_P(SitesTest, ASideMayBeEmptyOrFarAway) {
  const std::vector<Dims> offsets{{-1}, {int64_t{1} << 30}};
  const int64_t far = int64_t{1} << 50;
  for (const Dims& in : {Dims{}, Dims{-far - 1, far + (1 << 30)}}) {
    const auto book = Rulebook::between(context, line(in, DType::kInt64),
                                        line({far, 0, -far}, DType::kInt64), offsets);
    const Tensor ones = upload(context, Values(in.size(), 1), {std::ssize(in), 1});
    const Values expected = in.empty() ? Values(3) : Values{7, 0, 5};
    EXPECT_EQ(download(sparse_conv(context, ones, upload(context, {5, 7}, {2, 1, 1}), book)),
              expected);
    EXPECT_EQ(book.inverse(context).num_outputs(), std::ssize(in));
  }
}

TEST_P(SitesTest, UniqueAndFindAgreeWithASet) {
  const Sites sites = cloud(device == cpu() ? 9000 : 300, 3, 9);
  const Tensor coords = upload_sites(context, sites);
  const Dims first = download_indices(find_sites(context, coords, coords));
  for (size_t row = 0; row < sites.size(); row += 7)
    EXPECT_EQ(first[row], std::ranges::find(sites, sites[row]) - sites.begin());
  for (const bool ascending : {false, true}) {
    const UniqueSites found = unique_sites(context, coords, ascending);
    const Dims rows = download_indices(found.rows);
    const Dims inverse = download_indices(found.inverse);
    EXPECT_EQ(rows.size(), std::set(first.begin(), first.end()).size());
    EXPECT_TRUE(std::ranges::is_sorted(
        rows, {}, [&](int64_t row) { return ascending ? sites[row] : Dims{row}; }));
    for (size_t row = 0; row < sites.size(); ++row) ASSERT_EQ(rows[inverse[row]], first[row]);
  }
  EXPECT_THAT(
      download_indices(find_sites(context, line({4, -2}), line({-2, 3, INT64_MIN}, DType::kInt64))),
      ElementsAre(1, -1, -1));
  EXPECT_THAT(download_indices(find_sites(context, line({}), line({0}))), ElementsAre(-1));
  EXPECT_EQ(unique_sites(context, line({})).rows.size(), 0);
}

TEST_P(SitesTest, RulesRoundAndClip) {
  const Dims places{5, -3, 4, -4};
  EXPECT_THAT(derived(places, {.cell = {2}}), ElementsAre(-4, 4));
  EXPECT_THAT(derived(places, {.cell = {2}, .rounding = Rounding::kTowardZero}),
              ElementsAre(-4, -2, 4));
  EXPECT_THAT(derived(places, {.cell = {3}, .in_cells = true}), ElementsAre(-2, -1, 1));
  EXPECT_THAT(derived(places, {.offsets = {{0}, {1}}, .cell = {2}, .rounding = Rounding::kExact}),
              ElementsAre(-4, -2, 4, 6));
  EXPECT_THAT(derived(places, {.scale = {2},
                               .offsets = {{-1}, {1}},
                               .lowest = {-6},
                               .highest = {-1},
                               .highest_is_relative = true}),
              ElementsAre(-5, 7, 9));
  EXPECT_THAT(derived(places, {.scale = {0}}), ElementsAre(0));
  EXPECT_THAT(derived({}, {.cell = {2}}), ElementsAre());
}

TEST_P(SitesTest, CornersInterpolate) {
  const Tensor coords = upload_sites(context, {{0, -2, 0}, {0, 0, 0}, {0, 0, 2}, {1, -2, 2}}, 2);
  const Corners found = find_corners(
      context, coords, upload(context, {0, -0.5, 1, 1, -2, 2, 0, NAN, 0, 0, 1e30, 0}, {4, 3}), 2);
  EXPECT_THAT(download_indices(found.rows),
              ElementsAre(0, -1, 1, 2, 3, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1));
  EXPECT_THAT(download(found.weights),
              ElementsAre(0.125, 0, 0.375, 0.375, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
}

TEST_P(SitesTest, ErrorsNameTheirCause) {
  const Tensor one = line({1});
  EXPECT_ERROR(ValueError, "[2] is there twice", Rulebook::between(context, one, one, {{2}, {2}}));
  EXPECT_ERROR(ValueError, "must not be empty", Rulebook::between(context, one, one, {}));
  EXPECT_ERROR(ValueError, "must have 1 entries", Rulebook::between(context, one, one, {{1, 2}}));
  EXPECT_ERROR(ValueError, "stride must be from 1", Rulebook::between(context, one, one, {{1}}, 0));
  EXPECT_ERROR(ValueError, "2^62 cells",
               unique_sites(context, line({INT64_MIN, INT64_MAX}, DType::kInt64)));
  EXPECT_ERROR(TypeError, "must be int64", derived({INT32_MAX}, {.scale = {2}}));
  EXPECT_ERROR(ValueError, "the 2 columns", find_sites(context, one, upload_sites(context, {})));
}

SKERRY_TEST_ON(places(), SitesTest);

}  // namespace
}  // namespace skerry::testing
