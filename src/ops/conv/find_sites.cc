// Looking sites up: among themselves, for queries, and around points.
#include <cmath>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "ops/conv/lattice.h"
#include "ops/conv/plan.h"
#include "skerry/conv/sites.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using conv::Lattice;
using conv::SiteView;

/// The entry past the last gets no mark, so that the scan leaves the total there.
struct MarkFirst {
  SKERRY_HOST_DEVICE void operator()(int64_t position, int32_t* marks) const {
    const bool is_last = position == sites.size;
    const bool is_first =
        !is_last && (position == 0 || sites.keys[position] != sites.keys[position - 1]);
    marks[is_last || by_position ? position : sites.row_at(position)] = is_first ? 1 : 0;
  }

  SiteView sites;
  bool by_position;
};

struct NumberSites {
  SKERRY_HOST_DEVICE void operator()(int64_t position, const int32_t* places, int32_t* rows,
                                     int32_t* inverse) const {
    const bool repeats = position > 0 && sites.keys[position] == sites.keys[position - 1];
    const int64_t first = repeats ? sites.first_from(sites.keys[position]) : position;
    const int32_t place = places[by_position ? first : sites.row_at(first)];
    inverse[sites.row_at(position)] = place;
    if (!repeats) rows[place] = sites.row_at(position);
  }

  SiteView sites;
  bool by_position;
};

template <class Index>
struct FindQuery {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* queries, int32_t* rows) const {
    const Index* query = queries + i * lattice.columns;
    rows[i] = sites.find(lattice.key_of([&](int column) { return query[column]; }));
  }

  Lattice lattice;
  SiteView sites;
};

template <class Real>
struct FindCorner {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Real* points, int32_t* rows,
                                     Real* weights) const {
    const int axes = lattice.columns - 1;
    const Real* point = points + (i >> axes) * lattice.columns;
    Real weight = 1;
    const uint64_t key = lattice.key_of([&](int column) {
      const auto side = static_cast<Real>(cell[column]);
      const Real cells = column == 0 ? std::round(point[0]) : point[column] / side;
      const Real below = std::floor(cells);
      const bool is_upper = column > 0 && (i >> (axes - column) & 1) != 0;
      weight *= is_upper ? cells - below : 1 - (cells - below);
      if (!(std::abs(below * side) < static_cast<Real>(0x1p62))) return INT64_MAX;
      return (static_cast<int64_t>(below) + (is_upper ? 1 : 0)) * cell[column];
    });
    rows[i] = sites.find(key);
    weights[i] = rows[i] < 0 ? 0 : weight;
  }

  Lattice lattice;
  SiteView sites;
  conv::PerColumn cell;
};

/// Sites to look in. Its context is the calling thread's on the CPU, where it needs no wait.
struct Table {
  Table(std::string_view op, const Context& caller, const Tensor& given)
      : context(conv::building_context(caller)),
        coords(conv::free_coords(op, context, "coords", given)),
        operation(context.stream(), op, {&coords}, {}),
        lattice(Lattice::of(op, conv::Box::around(context, coords))),
        sites(conv::sort_on(context, lattice, coords)) {}

  Tensor checked_like(std::string_view op, std::string_view name, const Tensor& other) const {
    Arguments(op, context).check(name, other, 2);
    if (other.shape()[1] != lattice.columns) {
      fail(op, "{} must have the {} columns of coords, got shape {}", name, lattice.columns,
           other.shape());
    }
    return packed(context, other);
  }

  Context context;
  Tensor coords;
  TensorOperation operation;
  Lattice lattice;
  conv::Sites sites;
};

}  // namespace

UniqueSites unique_sites(const Context& context, const Tensor& coords, bool ascending) {
  constexpr std::string_view kOp = "unique_sites";
  const Table table(kOp, context, coords);
  const Context& own = table.context;
  const SiteView sites = SiteView::of(table.sites);
  Buffer<int32_t> places(own, sites.size + 1);
  for_range(own.stream(), {places.size(), kOp}, MarkFirst{sites, ascending}, places.view());
  exclusive_scan(own, places);
  UniqueSites result{
      Tensor::empty(own, {read_element(own, places.view(), sites.size)}, DType::kInt32),
      Tensor::empty(own, {sites.size}, DType::kInt32)};
  for_range(own.stream(), {sites.size, kOp, kIndexGrain}, NumberSites{sites, ascending},
            places.const_view(), result.rows.view<int32_t>(), result.inverse.view<int32_t>());
  return result;
}

Tensor find_sites(const Context& context, const Tensor& coords, const Tensor& queries) {
  constexpr std::string_view kOp = "find_sites";
  check_dtype<int32_t, int64_t>(kOp, "queries", queries.dtype());
  const Table table(kOp, context, coords);
  const Tensor wanted = table.checked_like(kOp, "queries", queries);
  Tensor rows = Tensor::empty(table.context, {wanted.shape()[0]}, DType::kInt32);
  const TensorOperation operation(table.context.stream(), kOp, {&wanted}, {&rows});
  visit_dtype<int32_t, int64_t>(wanted.dtype(), [&]<class Index>() {
    for_range(table.context.stream(), {rows.size(), kOp, kIndexGrain},
              FindQuery<Index>{table.lattice, SiteView::of(table.sites)},
              wanted.view<const Index>(), rows.view<int32_t>());
  });
  return rows;
}

Corners find_corners(const Context& context, const Tensor& coords, const Tensor& points,
                     const PerAxis& cell) {
  constexpr std::string_view kOp = "find_corners";
  check_dtype<float, double>(kOp, "points", points.dtype());
  const Table table(kOp, context, coords);
  const Tensor wanted = table.checked_like(kOp, "points", points);
  const int columns = table.lattice.columns;
  const auto sides = conv::PerColumn::checked(kOp, "cell", cell.values, columns, 1);
  const Dims shape{wanted.shape()[0], int64_t{1} << (columns - 1)};
  Corners corners{Tensor::empty(table.context, shape, DType::kInt32),
                  Tensor::empty(table.context, shape, wanted.dtype())};
  const TensorOperation operation(table.context.stream(), kOp, {&wanted},
                                  {&corners.rows, &corners.weights});
  visit_dtype<float, double>(wanted.dtype(), [&]<class Real>() {
    for_range(table.context.stream(), {corners.rows.size(), kOp, kIndexGrain},
              FindCorner<Real>{table.lattice, SiteView::of(table.sites), sides},
              wanted.view<const Real>(), corners.rows.view<int32_t>(),
              corners.weights.view<Real>());
  });
  return corners;
}

}  // namespace skerry
