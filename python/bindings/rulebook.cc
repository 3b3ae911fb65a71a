// From points to sites to plans.
#include "skerry/conv/rulebook.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <tuple>

#include "base/check.h"
#include "bindings/call.h"
#include "bindings/plan.h"
#include "skerry/conv/voxelize.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

Voxels call_voxelize(const ArrayLike& points, const Numbers& voxel_size,
                     const std::optional<Numbers>& bounds, std::optional<int64_t> max_voxels,
                     std::optional<int64_t> max_points_per_voxel) {
  Call call("voxelize");
  const Tensor cloud = call.array("points", points);
  const std::array<double, 3> size = call.voxel_size(voxel_size);
  const VoxelizeOptions options{call.bounds(bounds), max_voxels, max_points_per_voxel};
  return call.run([&](const Context& context) { return voxelize(context, cloud, size, options); });
}

Duplicates parse_duplicates(std::string_view op, std::string_view name) {
  if (name != "allow" && name != "raise")
    fail(op, "duplicates must be 'allow' or 'raise', got '{}'", name);
  return name == "raise" ? Duplicates::kRaise : Duplicates::kAllow;
}

/// Converts the arguments of a builder, whose per-axis ones come as (name, value) pairs.
template <class Builder, class... Named>
Rulebook build(std::string_view op, Builder builder, const ArrayLike& coords, const Integers& shape,
               std::string_view duplicates, const Named&... per_axis) {
  Call call(op);
  const std::tuple arguments{call.array("coords", coords), call.integers("shape", shape),
                             PerAxis(call.integers(per_axis.first, per_axis.second))...,
                             parse_duplicates(op, duplicates)};
  return call.run([&](const Context& context) {
    return std::apply(builder, std::tuple_cat(std::tie(context), arguments));
  });
}

void bind_voxels(nb::module_& module) {
  nb::class_<Voxels>(module, "Voxels",
                     "What `voxelize` gives. Voxels are in the order of their first points.")
      .def_ro("features", &Voxels::features, nb::rv_policy::copy,
              "[voxels, columns]: the mean of each voxel's points.")
      .def_ro("coords", &Voxels::coords, nb::rv_policy::copy,
              "int32 [voxels, 4]: batch (always 0), z, y, x.")
      .def_ro("counts", &Voxels::counts, nb::rv_policy::copy,
              "int32 [voxels]: the points that each one kept.")
      .def_ro("point_to_voxel", &Voxels::point_to_voxel, nb::rv_policy::copy,
              "int32 [points]: a row, or -1 for a dropped point.")
      .def_prop_ro(
          "shape", [](const Voxels& self) { return as_tuple(self.shape); }, "Of the grid: z, y, x.")
      .def_prop_ro(
          "origin", [](const Voxels& self) { return std::tuple_cat(self.origin); },
          "The grid's lowest x, y, z.")
      .def_ro("num_not_finite", &Voxels::num_not_finite,
              "Points dropped for a NaN or an infinity in any column.")
      .def_ro("num_out_of_range", &Voxels::num_out_of_range,
              "Points dropped for lying outside the grid.")
      .def_ro("num_over_cap", &Voxels::num_over_cap, "Points dropped by the two caps.")
      .def("__repr__", [](const Voxels& self) {
        return fmt::format(
            "<Voxels: {} in a grid of {}, from {} points; dropped {} not finite, {} out of range, "
            "{} over a cap>",
            self.counts.size(), self.shape, self.point_to_voxel.size(), self.num_not_finite,
            self.num_out_of_range, self.num_over_cap);
      });

  module.def("voxelize", call_voxelize, "points"_a, "voxel_size"_a, "bounds"_a = nb::none(),
             nb::kw_only(), "max_voxels"_a = nb::none(), "max_points_per_voxel"_a = nb::none(),
             R"(Groups points into the cells of a grid.

`points` is float32 or float64 [points, columns], with x, y, z first. `voxel_size` is one number or
x, y, z. `bounds` is the lowest x, y, z and then the highest; the grid then has
round(extent / voxel_size) cells along each axis, as in spconv, and points outside it are dropped.
By default it starts at the points' minimum and holds them all. Past a cap, later voxels or a voxel's
later points are dropped.)");
}

}  // namespace

void bind_rulebook(nb::module_& module) {
  bind_voxels(module);

  using Named = std::pair<const char*, nb::handle>;
  plan_class<Rulebook>(module, "Rulebook",
                       R"(Which input row meets which output row at each kernel offset.

`coords` is int32 or int64 [sites, 1 + axes], batch first, and `shape` is the spatial shape, of 1 to
4 axes. Sizes are one integer or one for each axis. If rows repeat a coordinate, the lowest-numbered
one stands for the site, unless `duplicates` is 'raise'. Build once, and share among layers.)")
      .def_static(
          "submanifold",
          [](const ArrayLike& coords, const Integers& shape, const Integers& kernel_size,
             const Integers& dilation, std::string_view duplicates) {
            return build("Rulebook.submanifold", Rulebook::submanifold, coords, shape, duplicates,
                         Named("kernel_size", kernel_size), Named("dilation", dilation));
          },
          "coords"_a, "shape"_a, "kernel_size"_a, "dilation"_a = 1, nb::kw_only(),
          "duplicates"_a = "allow",
          "The outputs are the input's rows, in their order. Kernel sizes are odd.")
      .def_static(
          "regular",
          [](const ArrayLike& coords, const Integers& shape, const Integers& kernel_size,
             const Integers& stride, const Integers& padding, const Integers& dilation,
             std::string_view duplicates) {
            return build("Rulebook.regular", Rulebook::regular, coords, shape, duplicates,
                         Named("kernel_size", kernel_size), Named("stride", stride),
                         Named("padding", padding), Named("dilation", dilation));
          },
          "coords"_a, "shape"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
          nb::kw_only(), "duplicates"_a = "allow",
          "The outputs are the sites of a dense convolution whose window holds an input, "
          "ascending.")
      .def_static(
          "transposed",
          [](const ArrayLike& coords, const Integers& shape, const Integers& kernel_size,
             const Integers& stride, const Integers& padding, const Integers& dilation,
             const Integers& output_padding, std::string_view duplicates) {
            return build("Rulebook.transposed", Rulebook::transposed, coords, shape, duplicates,
                         Named("kernel_size", kernel_size), Named("stride", stride),
                         Named("padding", padding), Named("dilation", dilation),
                         Named("output_padding", output_padding));
          },
          "coords"_a, "shape"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
          "output_padding"_a = 0, nb::kw_only(), "duplicates"_a = "allow",
          "The outputs are the sites that a dense transposed convolution reaches, ascending.")
      .def_static(
          "between",
          [](const ArrayLike& in_coords, const ArrayLike& out_coords, const Offsets& offsets,
             const Integers& stride) {
            Call call("Rulebook.between");
            const Tensor in = call.array("in_coords", in_coords);
            const Tensor out = call.array("out_coords", out_coords);
            const std::vector<Dims> listed = call.offsets(offsets);
            const Dims steps = call.integers("stride", stride);
            return call.run([&](const Context& context) {
              return Rulebook::between(context, in, out, listed, steps);
            });
          },
          "in_coords"_a, "out_coords"_a, "offsets"_a, "stride"_a = 1,
          R"(Between given sites: input i meets output o at offset q if i = o * stride + offsets[q].

The grid has no edge, and 1 to 7 axes, so coordinates may be negative. `kernel_size` is the number
of offsets, and the shapes are empty.)")
      .def(
          "inverse",
          [](const Rulebook& self) { return self.inverse(current_context(self.device())); },
          WithoutGil(),
          "The same pairs with the roles swapped, which restores this rulebook's input rows and "
          "shape.")
      .def(
          "pairs",
          [](const Rulebook& self) {
            const Pairs pairs = self.pairs(current_context(self.device()));
            return std::tuple(pairs.starts, pairs.in_rows, pairs.out_rows);
          },
          WithoutGil(),
          "(starts, in_rows, out_rows): kernel offset q has the pairs starts[q]:starts[q + 1].")
      .def(
          "multiplied_pairs",
          [](const Rulebook& self) {
            return self.multiplied_pairs(current_context(self.device()));
          },
          WithoutGil(),
          "How many pairs a forward convolution multiplies. On a GPU those include absent "
          "neighbours.")
      .def_prop_ro("device", &Rulebook::device, nb::rv_policy::reference)
      .def_prop_ro("kernel_size", [](const Rulebook& self) { return as_tuple(self.kernel_size()); })
      .def_prop_ro("in_shape", [](const Rulebook& self) { return as_tuple(self.in_shape()); })
      .def_prop_ro("out_shape", [](const Rulebook& self) { return as_tuple(self.out_shape()); })
      .def_prop_ro("in_coords", &Rulebook::in_coords, nb::rv_policy::copy, "Read-only.")
      .def_prop_ro("out_coords", &Rulebook::out_coords, nb::rv_policy::copy, "Read-only.")
      .def_prop_ro("num_inputs", &Rulebook::num_inputs)
      .def_prop_ro("num_outputs", &Rulebook::num_outputs)
      .def_prop_ro("num_pairs", &Rulebook::num_pairs)
      .def("__repr__", [](const Rulebook& self) {
        return fmt::format("<Rulebook on {}: kernel {}, {} sites in {} to {} in {}, {} pairs>",
                           self.device().name(), self.kernel_size(), self.num_inputs(),
                           self.in_shape(), self.num_outputs(), self.out_shape(), self.num_pairs());
      });
}

}  // namespace skerry::python
