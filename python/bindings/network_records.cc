// What a `Network` gives back.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/check.h"
#include "bindings/call.h"
#include "scan/settings.h"
#include "skerry/network.h"

namespace skerry::python {
namespace {

void bind_outputs(nb::module_& module) {
  nb::class_<NetworkOutput>(module, "SparseOutput", "An output of a `Network`, with its sites.")
      .def_ro("features", &NetworkOutput::features, nb::rv_policy::copy, "[sites, channels]")
      .def_prop_ro(
          "coords", [](const NetworkOutput& self) { return self.coords.value(); },
          "[sites, 1 + axes]: the input's own, or else ascending.")
      .def_prop_ro(
          "shape", [](const NetworkOutput& self) { return as_tuple(self.shape); },
          "The spatial shape.")
      .def("__repr__", [](const NetworkOutput& self) {
        return fmt::format("<SparseOutput: features {} in a grid of {}>", self.features.shape(),
                           self.shape);
      });
  nb::class_<InputInfo>(module, "InputInfo", "One of the tensors that a `Network` takes.")
      .def_ro("name", &InputInfo::name)
      .def_ro("channels", &InputInfo::channels, "The values in each row.")
      .def_ro("dtype", &InputInfo::dtype, "None for features, which may have any real dtype.")
      .def_ro("on_input_sites", &InputInfo::on_input_sites,
              "Whether it has a row for each of `coords`.")
      .def("__repr__", [](const InputInfo& self) {
        return fmt::format("<InputInfo {:?}: {} channels>", self.name, self.channels);
      });
  nb::class_<OutputInfo>(module, "OutputInfo", "What is known of an output before a run.")
      .def_ro("name", &OutputInfo::name)
      .def_prop_ro(
          "kind",
          [](const OutputInfo& self) {
            return std::array{"sparse", "rows", "dense"}[static_cast<int>(self.kind)];
          },
          "'sparse', 'dense', or 'rows' for features without their sites.")
      .def_ro("on_input_sites", &OutputInfo::on_input_sites,
              "Whether its rows are the input's, in the caller's order.")
      .def_prop_ro(
          "features_shape", [](const OutputInfo& self) { return as_tuple(self.features_shape); },
          "With -1 for a size that depends on the coordinates.")
      .def_prop_ro(
          "shape", [](const OutputInfo& self) { return as_tuple(self.shape); },
          "The spatial shape of its sites.")
      .def_ro("dtype", &OutputInfo::dtype)
      .def("__repr__", [](const OutputInfo& self) {
        return fmt::format("<OutputInfo '{}': {}>", self.name, self.features_shape);
      });
}

void bind_scan(nb::module_& module) {
  module.attr("UNLABELLED") = kUnlabelled;
  module.attr("MAX_NETWORK_CHANNELS") = kMaxNetworkChannels;
  module.attr("TILE_SIZE") = kDefaultTileSize;
  nb::class_<ScanSettings>(module, "ScanSettings", "The arguments of `Network.with_scan`.")
      .def_prop_ro("voxel_size",
                   [](const ScanSettings& self) { return std::tuple_cat(self.voxel_size); })
      .def_prop_ro("bounds",
                   [](const ScanSettings& self) {
                     return self.bounds ? std::optional(std::tuple_cat(*self.bounds))
                                        : std::nullopt;
                   })
      .def_ro("fields", &ScanSettings::fields)
      .def_ro("axes", &ScanSettings::axes)
      .def_ro("max_points_per_voxel", &ScanSettings::max_points_per_voxel)
      .def_ro("classes", &ScanSettings::classes)
      .def_ro("output", &ScanSettings::output)
      .def_ro("codes", &ScanSettings::codes)
      .def_ro("max_voxels", &ScanSettings::max_voxels)
      .def_prop_ro("crop",
                   [](const ScanSettings& self) {
                     return self.crop ? std::optional(std::tuple_cat(*self.crop)) : std::nullopt;
                   })
      .def_prop_ro(
          "rows",
          [](const ScanSettings& self) { return scan::kScanRows[static_cast<int>(self.rows)]; })
      .def_prop_ro("clip",
                   [](const ScanSettings& self) {
                     return self.clip ? std::optional(std::tuple_cat(*self.clip)) : std::nullopt;
                   })
      .def_prop_ro("centre",
                   [](const ScanSettings& self) {
                     return scan::kScanCentres[static_cast<int>(self.centre)];
                   })
      .def_ro("scales", &ScanSettings::scales)
      .def_ro("centre_rows", &ScanSettings::centre_rows)
      .def_ro("from_corner", &ScanSettings::from_corner)
      .def_ro("block_margin", &ScanSettings::block_margin)
      .def_prop_ro("columns", &ScanSettings::columns,
                   "Those of the arrays that `Network.label` and `Network.detect` take.")
      .def_prop_ro("used_columns", &ScanSettings::used_columns,
                   "Those that the network reads: x, y, z, and the scan's own among `fields`.");
  nb::class_<Detections>(module, "Detections", "What `Network.detect` finds, best first.")
      .def_ro("boxes", &Detections::boxes, nb::rv_policy::copy,
              "[N, 7 or more]: the centre's x, y, z, length, width, height, heading, any velocity.")
      .def_ro("scores", &Detections::scores, nb::rv_policy::copy, "[N]")
      .def_ro("labels", &Detections::labels, nb::rv_policy::copy, "int64 [N], from 0.")
      .def("__len__", &Detections::size)
      .def("__repr__", [](const Detections& self) {
        return fmt::format("<Detections: {} boxes>", self.size());
      });
}

void bind_reports(nb::module_& module) {
  nb::class_<StepProfile>(module, "StepProfile", "A line of a `NetworkProfile`.")
      .def_ro("name", &StepProfile::name)
      .def_ro("op", &StepProfile::op,
              "With what was folded into it, such as 'conv+batch_norm+relu'.")
      .def_ro("in_channels", &StepProfile::in_channels)
      .def_ro("out_channels", &StepProfile::out_channels)
      .def_ro("sites", &StepProfile::sites)
      .def_ro("pairs", &StepProfile::pairs)
      .def_ro("flops", &StepProfile::flops)
      .def_ro("seconds", &StepProfile::seconds);
  nb::class_<NetworkProfile>(module, "NetworkProfile", "One timed run. It prints as a table.")
      .def_ro("steps", &NetworkProfile::steps,
              "Ordering the sites and each rulebook are steps too.")
      .def_ro("peak_flops", &NetworkProfile::peak_flops, "Per second, in float32, as measured.")
      .def_prop_ro("flops", &NetworkProfile::flops)
      .def_prop_ro("seconds", &NetworkProfile::seconds)
      .def("__repr__", &NetworkProfile::to_string);
  nb::class_<LayerError>(module, "LayerError", "A line of a `Quantization`.")
      .def_ro("name", &LayerError::name)
      .def_ro("is_integer", &LayerError::is_integer, "If not, it stayed in float32.")
      .def_ro("error", &LayerError::error, "That of its result, if it alone were in int8.");
  nb::class_<Quantization>(module, "Quantization",
                           "Relative L2 errors on the samples. It prints as a table.")
      .def_ro("layers", &Quantization::layers)
      .def_ro("error", &Quantization::error, "The largest among the network's outputs.")
      .def("__repr__", &Quantization::to_string);
}

}  // namespace

void bind_network_records(nb::module_& module) {
  bind_outputs(module);
  bind_scan(module);
  bind_reports(module);
}

}  // namespace skerry::python
