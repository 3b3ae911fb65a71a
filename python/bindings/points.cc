#include "skerry/points.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "bindings/call.h"
#include "ops/points/curves.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

// In the order of their enums.
constexpr auto kReductions = std::to_array<std::string_view>({"sum", "mean", "max", "min"});
constexpr auto kNeighbourOrders = std::to_array<std::string_view>({"nearest", "index"});

template <class Choice>
Choice choice_among(std::string_view op, std::string_view name,
                    std::span<const std::string_view> words, std::string_view word) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end())
    fail(op, "{} must be one of {}, got '{}'", name, fmt::join(words, ", "), word);
  return static_cast<Choice>(found - words.begin());
}

/// One array that is given twice gets one tree.
struct SearchArguments {
  SearchArguments(Call& call, const ArrayLike& cloud, const ArrayLike& asked,
                  const MaybeArray& point_offsets, const MaybeArray& query_offsets)
      : points(call.array("points", cloud)),
        queries(asked.is(cloud) ? points : call.array("queries", asked)),
        offsets{call.indices("point_offsets", point_offsets),
                call.indices("query_offsets", query_offsets)} {}

  Tensor points;
  Tensor queries;
  PointOffsets offsets;
};

Neighbours call_knn(const ArrayLike& points, const ArrayLike& queries, int64_t k,
                    const MaybeArray& point_offsets, const MaybeArray& query_offsets) {
  Call call("knn");
  const SearchArguments given(call, points, queries, point_offsets, query_offsets);
  return call.run([&](const Context& context) {
    return knn(context, given.points, given.queries, k, given.offsets);
  });
}

Neighbours call_radius_search(const ArrayLike& points, const ArrayLike& queries, double radius,
                              int64_t limit, const MaybeArray& point_offsets,
                              const MaybeArray& query_offsets, std::string_view order) {
  Call call("radius_search");
  const SearchArguments given(call, points, queries, point_offsets, query_offsets);
  const auto own = choice_among<NeighbourOrder>("radius_search", "order", kNeighbourOrders, order);
  return call.run([&](const Context& context) {
    return radius_search(context, given.points, given.queries, radius, limit, given.offsets, own);
  });
}

Tensor call_farthest_points(const ArrayLike& points, const Integers& count,
                            const MaybeArray& offsets, const std::optional<Integers>& starts) {
  Call call("farthest_points");
  const Tensor cloud = call.array("points", points);
  const std::optional<Tensor> items = call.indices("offsets", offsets);
  const Dims counts = call.integers("count", count);
  const Dims firsts = starts ? call.integers("starts", *starts) : Dims();
  return call.run([&](const Context& context) {
    return farthest_points(context, cloud, counts, items, firsts);
  });
}

Tensor call_segment_reduce(const ArrayLike& values, const ArrayLike& offsets,
                           std::string_view reduce) {
  Call call("segment_reduce");
  const Tensor rows = call.array("values", values);
  const Tensor starts = call.array("offsets", offsets);
  const auto own = choice_among<SegmentReduction>("segment_reduce", "reduce", kReductions, reduce);
  return call.run(
      [&](const Context& context) { return segment_reduce(context, rows, starts, own); });
}

Tensor call_segment_reduce_backward(const ArrayLike& grad_output, const ArrayLike& values,
                                    const ArrayLike& offsets, std::string_view reduce) {
  constexpr std::string_view kOp = "segment_reduce_backward";
  Call call(kOp);
  const Tensor grad = call.array("grad_output", grad_output);
  const Tensor rows = call.array("values", values);
  const Tensor starts = call.array("offsets", offsets);
  const auto own = choice_among<SegmentReduction>(kOp, "reduce", kReductions, reduce);
  return call.run([&](const Context& context) {
    return segment_reduce_backward(context, grad, rows, starts, own);
  });
}

Tensor call_serialize(const ArrayLike& coords, std::string_view order,
                      std::optional<int64_t> depth) {
  Call call("serialize");
  const Tensor cells = call.array("coords", coords);
  const auto curve = choice_among<Curve>("serialize", "order", points::kCurveNames, order);
  return call.run([&](const Context& context) { return serialize(context, cells, curve, depth); });
}

}  // namespace

void bind_points(nb::module_& module) {
  nb::class_<Neighbours>(module, "Neighbours",
                         "A row for each query. What it lacks comes last, as -1 and infinity.")
      .def_ro("indices", &Neighbours::indices, nb::rv_policy::copy, "int64: rows of the points.")
      .def_ro("distances", &Neighbours::distances, nb::rv_policy::copy,
              "float64 if the points are, and otherwise float32.");
  module.def("knn", call_knn, "points"_a, "queries"_a, "k"_a, "point_offsets"_a = nb::none(),
             "query_offsets"_a = nb::none(),
             R"(The exact `k` nearest points of each query, nearest first. Ties go to the lower row.

Every column is a coordinate. The offsets say where each batch item's rows start and end, with or
without the leading 0. A point that is not finite is nobody's neighbour.)");
  module.def("radius_search", call_radius_search, "points"_a, "queries"_a, "radius"_a, "limit"_a,
             "point_offsets"_a = nb::none(), "query_offsets"_a = nb::none(), nb::kw_only(),
             "order"_a = "nearest",
             R"(Up to `limit` of the points that are at most `radius` from each query.

`order` is 'nearest', or 'index' for those of the lowest rows. The rest is as in `knn`.)");
  module.def(
      "farthest_points", call_farthest_points, "points"_a, "count"_a, "offsets"_a = nb::none(),
      nb::kw_only(), "starts"_a = nb::none(),
      R"(int64: `count` rows of each batch item in turn, each the farthest from those before it.

`count` may have a number for each item. `starts` has each item's first pick, counted from its own
first row; by default that is 0. An item that runs out of finite points gets -1.)");
  module.def(
      "segment_reduce", call_segment_reduce, "values"_a, "offsets"_a, "reduce"_a = "sum",
      R"(Row i is the 'sum', 'mean', 'min' or 'max' of values[offsets[i]:offsets[i + 1]], or 0.)");
  module.def("segment_reduce_backward", call_segment_reduce_backward, "grad_output"_a, "values"_a,
             "offsets"_a, "reduce"_a = "sum",
             "The gradient of `segment_reduce`. An extreme's goes to the first row that has it.");
  module.def(
      "serialize", call_serialize, "coords"_a, "order"_a = "z", "depth"_a = nb::none(),
      R"(int64: each cell's place along a curve: 'z', 'z-trans', 'hilbert' or 'hilbert-trans'.

`coords` is [N, 3], or [N, 4] with the batch first, which becomes the highest bits. The curve fills a
cube of side 2^depth. By default `depth` is the number of bits in the largest coordinate plus one.)");
}

}  // namespace skerry::python
