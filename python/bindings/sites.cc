// Sites on a grid that has no edge.
#include "skerry/conv/sites.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <tuple>

#include "base/check.h"
#include "bindings/call.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

Rounding parse_rounding(std::string_view name) {
  if (name == "down") return Rounding::kDown;
  if (name == "toward_zero") return Rounding::kTowardZero;
  if (name == "exact") return Rounding::kExact;
  fail("derive_sites", "rounding must be 'down', 'toward_zero' or 'exact', got '{}'", name);
}

Tensor call_derive_sites(const ArrayLike& coords, const Integers& scale,
                         const std::optional<Offsets>& offsets, const Integers& cell,
                         std::string_view rounding, bool in_cells,
                         const std::optional<Integers>& lowest,
                         const std::optional<Integers>& highest, bool lowest_is_relative,
                         bool highest_is_relative) {
  Call call("derive_sites");
  const Tensor sites = call.array("coords", coords);
  const SiteRule rule{call.integers("scale", scale),
                      offsets ? call.offsets(*offsets) : std::vector<Dims>(),
                      call.integers("cell", cell),
                      parse_rounding(rounding),
                      in_cells,
                      lowest ? call.integers("lowest", *lowest) : Dims(),
                      highest ? call.integers("highest", *highest) : Dims(),
                      lowest_is_relative,
                      highest_is_relative};
  return call.run([&](const Context& context) { return derive_sites(context, sites, rule); });
}

auto call_unique_sites(const ArrayLike& coords, bool ascending) {
  Call call("unique_sites");
  const Tensor sites = call.array("coords", coords);
  const UniqueSites found =
      call.run([&](const Context& context) { return unique_sites(context, sites, ascending); });
  return std::tuple(found.rows, found.inverse);
}

Tensor call_find_sites(const ArrayLike& coords, const ArrayLike& queries) {
  Call call("find_sites");
  const Tensor sites = call.array("coords", coords);
  const Tensor wanted = call.array("queries", queries);
  return call.run([&](const Context& context) { return find_sites(context, sites, wanted); });
}

auto call_find_corners(const ArrayLike& coords, const ArrayLike& points, const Integers& cell) {
  Call call("find_corners");
  const Tensor sites = call.array("coords", coords);
  const Tensor wanted = call.array("points", points);
  const Dims sides = call.integers("cell", cell);
  const Corners found =
      call.run([&](const Context& context) { return find_corners(context, sites, wanted, sides); });
  return std::tuple(found.rows, found.weights);
}

}  // namespace

void bind_sites(nb::module_& module) {
  module.attr("MAX_LISTED_AXES") = kMaxListedAxes;
  module.attr("MAX_KERNEL_VOLUME") = kMaxKernelVolume;
  module.def(
      "unique_sites", call_unique_sites, "coords"_a, "ascending"_a = false,
      R"((rows, inverse): the first row of each distinct site, and each row's place among those.

They are in the order of those rows, or else ascending.)");
  module.def("find_sites", call_find_sites, "coords"_a, "queries"_a,
             "The lowest-numbered row of `coords` that equals each query, or -1.");
  module.def(
      "derive_sites", call_derive_sites, "coords"_a, nb::kw_only(), "scale"_a = 1,
      "offsets"_a = nb::none(), "cell"_a = 1, "rounding"_a = "down", "in_cells"_a = false,
      "lowest"_a = nb::none(), "highest"_a = nb::none(), "lowest_is_relative"_a = false,
      "highest_is_relative"_a = false,
      R"(The distinct values of site * scale + offset, rounded to multiples of `cell`, ascending.

`rounding` is 'down', 'toward_zero', or 'exact', which leaves out what would need it. `in_cells`
divides the result by `cell`. Values outside `lowest` and `highest` are left out before rounding. A
relative bound counts from the lowest, or the highest, of site * scale.)");
  module.def("find_corners", call_find_corners, "coords"_a, "points"_a, "cell"_a = 1,
             R"((rows, weights) for multilinear interpolation, each [points, 2^axes].

`points` is real [points, 1 + axes], batch first. Corners are at multiples of `cell`, with the last
axis varying fastest. One that is no site has the row -1 and the weight 0.)");
}

}  // namespace skerry::python
