// New sites from old ones, by a `SiteRule`.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "ops/conv/lattice.h"
#include "ops/conv/plan.h"
#include "skerry/conv/sites.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using conv::Box;
using conv::PerColumn;

constexpr std::string_view kDeriveSites = "derive_sites";

struct Cells {
  /// It never descends, so it takes a box's corners to those of the results' box.
  SKERRY_HOST_DEVICE int64_t round(int column, int64_t value) const {
    if (size[column] == 1) return value;
    const bool steps_down = value % size[column] < 0 && rounding != Rounding::kTowardZero;
    return (value / size[column] - (steps_down ? 1 : 0)) * (in_cells ? 1 : size[column]);
  }

  PerColumn size;
  Rounding rounding;
  bool in_cells;
};

template <class Index>
struct Derive {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* coords, const int64_t* offsets,
                                     uint64_t* keys) const {
    const Index* site = coords + i / count * lattice.columns;
    const int64_t* offset = offsets + i % count * lattice.columns;
    bool is_kept = true;
    const uint64_t key = lattice.key_of([&](int column) {
      const int64_t value = site[column] * scale[column] + offset[column];
      is_kept &= value >= lowest[column] && value <= highest[column] &&
                 (cells.rounding != Rounding::kExact || value % cells.size[column] == 0);
      return cells.round(column, value);
    });
    keys[i] = is_kept ? key : kNone;
  }

  conv::Lattice lattice;
  int64_t count;
  PerColumn scale;
  Cells cells;
  PerColumn lowest;
  PerColumn highest;
};

PerColumn bound_of(std::string_view name, const Dims& given, int columns, const __int128_t* base,
                   int64_t otherwise) {
  PerColumn bound{{otherwise}};
  if (given.empty()) {
    std::ranges::fill(bound.at, otherwise);
    return bound;
  }
  bound = PerColumn::checked(kDeriveSites, name, given, columns, -kMaxRows, otherwise);
  for (int column = 1; base != nullptr && column < columns; ++column)
    bound.at[column] += static_cast<int64_t>(base[column]);
  return bound;
}

}  // namespace

conv::Derived conv::derive(const Context& context, const Tensor& coords, const Box& box,
                           const SiteRule& rule, const Room& room) {
  const auto columns = static_cast<int>(coords.shape()[1]);
  const PerColumn scale = PerColumn::checked(kDeriveSites, "scale", rule.scale, columns, 0);
  const Cells cells{PerColumn::checked(kDeriveSites, "cell", rule.cell, columns, 1), rule.rounding,
                    rule.in_cells};
  const Box scaled = box.scaled(scale);
  Box reached = scaled.spread(kDeriveSites, rule.offsets);
  conv::Lattice::of(kDeriveSites, reached);
  for (int column = 0; column < columns; ++column) {
    reached.low[column] = cells.round(column, static_cast<int64_t>(reached.low[column]));
    reached.high[column] = cells.round(column, static_cast<int64_t>(reached.high[column]));
    if (coords.dtype() == DType::kInt32 &&
        (reached.low[column] < INT32_MIN || reached.high[column] > INT32_MAX)) {
      fail<TypeError>(kDeriveSites, "coords must be int64 to hold results from {} to {}, got int32",
                      static_cast<int64_t>(reached.low[column]),
                      static_cast<int64_t>(reached.high[column]));
    }
  }
  const conv::Lattice lattice = conv::Lattice::of(kDeriveSites, reached);
  const int64_t count = std::max<int64_t>(std::ssize(rule.offsets), 1);
  if (coords.shape()[0] * count >= kMaxRows) {
    fail(kDeriveSites, "sites × offsets must be under {}, got {} × {}", kMaxRows, coords.shape()[0],
         count);
  }
  const PerColumn lowest = bound_of("lowest", rule.lowest, columns,
                                    rule.lowest_is_relative ? scaled.low : nullptr, INT64_MIN);
  const PerColumn highest = bound_of("highest", rule.highest, columns,
                                     rule.highest_is_relative ? scaled.high : nullptr, INT64_MAX);
  std::vector<int64_t> steps(count * columns);
  for (size_t q = 0; q < rule.offsets.size(); ++q)
    std::ranges::copy(rule.offsets[q], steps.data() + q * columns + 1);
  const Tensor offsets = room.count != nullptr
                             ? upload_in_launches(context, steps)
                             : Tensor::from_values(context, steps, {count, columns});
  Buffer<uint64_t> keys(context, coords.shape()[0] * count);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {keys.size(), kDeriveSites, kIndexGrain},
              Derive<Index>{lattice, count, scale, cells, lowest, highest},
              coords.view<const Index>(), offsets.view<const int64_t>(), keys.view());
  });
  const Sites sites = distinct_sites(context, std::move(keys), lattice.grid(), 1, room);
  return {coords_on(context, lattice, sites, coords.dtype()), reached};
}

Tensor derive_sites(const Context& caller, const Tensor& coords, const SiteRule& rule) {
  const Context context = conv::building_context(caller);
  const Tensor sites = conv::free_coords(kDeriveSites, context, "coords", coords);
  const TensorOperation operation(context.stream(), kDeriveSites, {&sites}, {});
  return conv::derive(context, sites, Box::around(context, sites), rule).coords;
}

}  // namespace skerry
