// Pickling of tensors, voxels and rulebooks.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdint>
#include <string>

#include "bindings/call.h"
#include "bindings/dlpack.h"
#include "bindings/pickle.h"
#include "ops/conv/plan.h"
#include "skerry/conv/voxelize.h"
#include "tensor/operands.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

template <class T>
nb::class_<T> reopen() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

State tensor_state(const Tensor& tensor) {
  hand_over(tensor, cpu().default_stream());
  const Tensor host = tensor.to(cpu());
  return pickled(std::string(tensor.device().name()), tensor.dtype(), tensor.shape(),
                 nb::bytes(host.raw_data(), host.size() * itemsize(host.dtype())));
}

void restore_tensor(Tensor& self, const State& state) {
  const auto [device, dtype, shape, bytes] =
      unpickled<std::string, DType, Dims, nb::bytes>("Tensor", state);
  const Tensor stored = Tensor::wrap({.data = bytes.data(), .dtype = dtype, .shape = shape});
  if (std::cmp_not_equal(stored.size() * itemsize(dtype), bytes.size()))
    fail("Tensor", "the pickle has {} bytes for shape {}", bytes.size(), shape);
  new (&self) Tensor(clone(cpu(), stored).to(current_context(find_device(device))));
}

State voxels_state(const Voxels& self) {
  return pickled(self.features, self.coords, self.counts, self.point_to_voxel, self.shape,
                 self.origin, self.num_not_finite, self.num_out_of_range, self.num_over_cap);
}

void restore_voxels(Voxels& self, const State& state) {
  std::apply([&](const auto&... fields) { new (&self) Voxels{fields...}; },
             unpickled<Tensor, Tensor, Tensor, Tensor, Dims, std::array<double, 3>, int64_t,
                       int64_t, int64_t>("Voxels", state));
}

/// A rulebook is stored as the arguments that built it. That is small, and suits any device.
struct Recipe {
  static Recipe of(const Rulebook& book) {
    const conv::Layer& layer = *book.plan();
    const conv::Geometry& geometry = layer.geometry;
    const int axes = geometry.fine.ndim;
    Dims output_padding;
    for (int axis = 0; axis < axes; ++axis) {
      const uint64_t last =
          geometry.reach(axis, geometry.coarse.size[axis] - 1, geometry.kernel[axis] - 1);
      output_padding.push_back(
          static_cast<int64_t>(geometry.fine.size[axis] + geometry.padding[axis] - last - 1));
    }
    return {kBuilders.at(static_cast<size_t>(geometry.kind)),
            (layer.inverted ? layer.out : layer.in).coords,
            geometry.in().shape(),
            layer.kernel_size,
            {geometry.stride, geometry.stride + axes},
            {geometry.padding, geometry.padding + axes},
            {geometry.dilation, geometry.dilation + axes},
            output_padding,
            layer.inverted};
  }

  Rulebook build(Device& device) const {
    const Context context = current_context(device);
    const ReleaseGil release;
    const Rulebook book = build_forward(context, coords.to(context));
    return inverted ? book.inverse(context) : book;
  }

  Rulebook build_forward(const Context& context, const Tensor& sites) const {
    if (builder == "submanifold")
      return Rulebook::submanifold(context, sites, shape, kernel_size, dilation);
    if (builder == "regular")
      return Rulebook::regular(context, sites, shape, kernel_size, stride, padding, dilation);
    if (builder != "transposed") fail("Rulebook", "the pickle names a builder '{}'", builder);
    return Rulebook::transposed(context, sites, shape, kernel_size, stride, padding, dilation,
                                output_padding);
  }

  /// In the order of `conv::Kind`.
  static constexpr std::array kBuilders{"submanifold", "regular", "transposed"};

  std::string builder;
  Tensor coords;
  Dims shape, kernel_size, stride, padding, dilation, output_padding;
  bool inverted;
};

/// The same for `Rulebook::between`.
struct ListedRecipe {
  static ListedRecipe of(const Rulebook& book) {
    const conv::Layer& given = *book.plan();
    const conv::Layer layer = given.inverted ? given.swapped() : given;
    return {kBuilder,
            layer.in.coords,
            layer.out.coords,
            layer.listed->offsets,
            layer.listed->stride,
            given.inverted};
  }

  Rulebook build(Device& device) const {
    const Context context = current_context(device);
    const ReleaseGil release;
    const Rulebook book =
        Rulebook::between(context, in_coords.to(context), out_coords.to(context), offsets, stride);
    return inverted ? book.inverse(context) : book;
  }

  static constexpr const char* kBuilder = "between";

  std::string builder;
  Tensor in_coords, out_coords;
  std::vector<Dims> offsets;
  Dims stride;
  bool inverted;
};

State rulebook_state(const Rulebook& book) {
  if (book.plan()->listed != nullptr) {
    const ListedRecipe recipe = ListedRecipe::of(book);
    return pickled(recipe.builder, recipe.in_coords, recipe.out_coords, recipe.offsets,
                   recipe.stride, recipe.inverted);
  }
  const Recipe recipe = Recipe::of(book);
  return pickled(recipe.builder, recipe.coords, recipe.shape, recipe.kernel_size, recipe.stride,
                 recipe.padding, recipe.dilation, recipe.output_padding, recipe.inverted);
}

void restore_rulebook(Rulebook& self, const State& state) {
  if (state.size() > 1 && nb::str(ListedRecipe::kBuilder).equal(state[1])) {
    const auto recipe = std::apply(
        [](const auto&... fields) { return ListedRecipe{fields...}; },
        unpickled<std::string, Tensor, Tensor, std::vector<Dims>, Dims, bool>("Rulebook", state));
    new (&self) Rulebook(recipe.build(recipe.in_coords.device()));
    return;
  }
  const Recipe recipe = std::apply(
      [](const auto&... fields) { return Recipe{fields...}; },
      unpickled<std::string, Tensor, Dims, Dims, Dims, Dims, Dims, Dims, bool>("Rulebook", state));
  new (&self) Rulebook(recipe.build(recipe.coords.device()));
}

Rulebook move_rulebook(const Rulebook& book, const DeviceLike& destination) {
  Device& device = resolve(destination);
  if (device == book.device()) return book;
  return book.plan()->listed != nullptr ? ListedRecipe::of(book).build(device)
                                        : Recipe::of(book).build(device);
}

}  // namespace

void bind_pickling() {
  reopen<Tensor>().def("__getstate__", tensor_state).def("__setstate__", restore_tensor);
  reopen<Voxels>().def("__getstate__", voxels_state).def("__setstate__", restore_voxels);
  reopen<Rulebook>()
      .def("__getstate__", rulebook_state)
      .def("__setstate__", restore_rulebook)
      .def("to", move_rulebook, "device"_a,
           "The same pairs on `device`, where they are found anew unless it is this rulebook's.");
}

}  // namespace skerry::python
