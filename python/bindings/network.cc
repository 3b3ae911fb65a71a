// Whole trained networks.
#include "skerry/network.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/check.h"
#include "bindings/call.h"
#include "bindings/dense_call.h"
#include "bindings/message.h"
#include "bindings/pickle.h"
#include "bindings/plan.h"
#include "bindings/signals.h"
#include "scan/settings.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

using MaybeShape = std::optional<Integers>;
using MaybeDevice = std::optional<DeviceLike>;
using Names = std::vector<std::string>;

Context context_on(const MaybeDevice& device) {
  return current_context(device ? resolve(*device) : cpu());
}

std::optional<DType> precision_of(std::string_view op, const std::optional<DTypeLike>& precision) {
  return precision ? std::optional(DenseCall(op).dtype(*precision)) : std::nullopt;
}

Network from_bytes(const nb::bytes& bytes, const Context& context, std::optional<DType> precision) {
  const std::span contents(static_cast<const std::byte*>(bytes.data()), bytes.size());
  const ReleaseGil release;
  return Network::from_bytes(context, contents, precision);
}

nb::bytes to_bytes(const Network& network) {
  const std::vector<std::byte> bytes = [&] {
    const ReleaseGil release;
    return network.to_bytes();
  }();
  return nb::bytes(bytes.data(), bytes.size());
}

NetworkInput input_of(Call& call, nb::handle features, nb::handle coords, const MaybeShape& shape,
                      std::optional<int64_t> batch_size, const nb::dict& others) {
  NetworkInput input{call.array("features", features), call.array("coords", coords),
                     shape ? std::optional(call.integers("shape", *shape)) : std::nullopt,
                     batch_size};
  for (const auto& [key, value] : others) {
    const std::string name = nb::str(key).c_str();
    input.others[name] = call.array(name, value);
  }
  return input;
}

using Outputs = nb::typed<nb::dict, nb::str, nb::any>;

Outputs by_name(NetworkOutputs outputs) {
  nb::dict result;
  for (NetworkOutput& output : outputs) {
    const nb::object name = nb::cast(output.name);
    result[name] =
        output.coords ? nb::cast(std::move(output)) : nb::cast(std::move(output.features));
  }
  return result;
}

Outputs call_network(const Network& network, const ArrayLike& features, const ArrayLike& coords,
                     const MaybeShape& shape, std::optional<int64_t> batch_size,
                     const nb::kwargs& inputs) {
  Call call("Network");
  const NetworkInput in = input_of(call, features, coords, shape, batch_size, inputs);
  return by_name(call.run(
      [&](const Context& context) { return until_signal([&] { return network(context, in); }); }));
}

Outputs wait_for(const QueuedRun& run) {
  const Context context = current_context(run.padded()[0].features.device());
  return by_name([&] {
    const ReleaseGil release;
    return run.wait(context);
  }());
}

Network call_quantized(const Network& network, const nb::typed<nb::iterable, nb::any>& samples,
                       double budget) {
  constexpr std::string_view kOp = "Network.quantized";
  Call call(kOp);
  std::vector<NetworkInput> inputs;
  for (const nb::handle sample : samples) {
    const bool is_list = nb::isinstance<nb::tuple>(sample) || nb::isinstance<nb::list>(sample);
    if (!is_list && network.scan()) {
      const auto voxelize = [&](const Context& context, const auto& points) {
        return network.input_for(context, points);
      };
      inputs.push_back(GivenScan(kOp, sample, network.device()).run(voxelize));
      continue;
    }
    const size_t size = is_list ? nb::len(sample) : 0;
    if (size < 2 || size > 4 || (size == 4 && !nb::isinstance<nb::dict>(sample[3]))) {
      fail<TypeError>(kOp,
                      "samples[{}] must be a tuple (features, coords, shape), and then a dict of "
                      "any further inputs. After with_scan it may be a scan",
                      inputs.size());
    }
    const bool has_shape = size > 2 && !sample[2].is_none();
    inputs.push_back(
        input_of(call, sample[0], sample[1],
                 has_shape ? MaybeShape(nb::borrow<Integers>(sample[2])) : std::nullopt, {},
                 size == 4 ? nb::borrow<nb::dict>(sample[3]) : nb::dict()));
  }
  const Context context = current_context(network.device());
  const ReleaseGil release;
  return until_signal([&] { return network.quantized(context, inputs, budget); });
}

Network call_with_scan(const Network& network, const Numbers& voxel_size,
                       const std::optional<Numbers>& bounds, std::optional<Names> fields,
                       std::string axes, std::optional<int64_t> max_points_per_voxel, Names classes,
                       const std::optional<std::string>& output,
                       const std::optional<Integers>& codes, std::optional<int64_t> max_voxels,
                       const std::optional<Numbers>& crop, std::string_view rows,
                       std::optional<Names> columns, const std::optional<Numbers>& clip,
                       std::string_view centre, const std::optional<Numbers>& scales,
                       bool centre_rows, bool from_corner, std::optional<int64_t> block_margin) {
  constexpr std::string_view kOp = "Network.with_scan";
  const Call call(kOp);
  const auto* const kind = std::ranges::find(scan::kScanRows, rows);
  if (kind == scan::kScanRows.end())
    fail(kOp, "rows must be 'voxels', 'points' or 'padded_points', got '{}'", rows);
  const auto* const middle = std::ranges::find(scan::kScanCentres, centre);
  if (middle == scan::kScanCentres.end())
    fail(kOp, "centre must be 'none', 'middle' or 'floor', got '{}'", centre);
  const auto box_of = [&](std::string_view name, const Numbers& given) {
    const std::vector<double> limits = call.numbers(name, given);
    if (limits.size() != 6)
      fail(kOp, "{} must be the lowest x, y, z and then the highest, got {}", name, limits);
    std::array<double, 6> box{};
    std::ranges::copy(limits, box.begin());
    return box;
  };
  ScanSettings scan{.voxel_size = call.voxel_size(voxel_size),
                    .bounds = call.bounds(bounds),
                    .axes = std::move(axes),
                    .max_points_per_voxel = max_points_per_voxel,
                    .classes = std::move(classes),
                    .output = output.value_or(""),
                    .max_voxels = max_voxels,
                    .rows = static_cast<ScanRows>(kind - scan::kScanRows.begin()),
                    .scan_columns = std::move(columns).value_or(Names()),
                    .centre = static_cast<ScanCentre>(middle - scan::kScanCentres.begin()),
                    .centre_rows = centre_rows,
                    .from_corner = from_corner,
                    .block_margin = block_margin};
  if (crop) scan.crop = box_of("crop", *crop);
  if (clip) scan.clip = box_of("clip", *clip);
  if (scales) scan.scales = call.numbers("scales", *scales);
  if (codes) scan.codes = call.integers("codes", *codes);
  if (fields) {
    scan.fields = std::move(*fields);
  } else if (network.in_channels() == 3) {
    scan.fields.pop_back();
  }
  return network.with_scan(std::move(scan));
}

Voxels voxelize_scan(const Network& network, const ArrayLike& points) {
  Call call("Network.voxelize");
  const Tensor cloud = call.array("points", points);
  return call.run([&](const Context& context) { return network.voxelize(context, cloud); });
}

Tensor label_scan(const Network& network, const ScanLike& points, int64_t tile_size,
                  const std::optional<nb::typed<nb::callable, nb::object(double)>>& progress) {
  const GivenScan given("Network.label", points, network.device());
  LabelOptions options{tile_size};
  if (progress) {
    options.progress = [&](double share) {
      const HoldGil hold;
      (*progress)(share);
    };
  }
  return given.run([&](const Context& context, const auto& cloud) {
    return until_signal([&] { return network.label(context, cloud, options); });
  });
}

Detections detect_boxes(const Network& network, const ScanLike& points) {
  const GivenScan given("Network.detect", points, network.device());
  return given.run([&](const Context& context, const auto& cloud) {
    return until_signal([&] { return network.detect(context, cloud); });
  });
}

void bind_making(nb::class_<Network>& type) {
  type.def_static(
          "load",
          [](const std::filesystem::path& path, const MaybeDevice& device,
             const std::optional<DTypeLike>& precision) {
            const Context context = context_on(device);
            const std::optional<DType> dtype = precision_of("Network.load", precision);
            const ReleaseGil release;
            return Network::load(context, path, dtype);
          },
          "path"_a, "device"_a = nb::none(), "precision"_a = nb::none(),
          "Reads a file that `save` wrote, and packs its weights for the device.\n\n"
          "`precision` is by default the stored one; 'bfloat16' and 'float16' need no calibration.")
      .def_static(
          "from_bytes",
          [](const nb::bytes& data, const MaybeDevice& device,
             const std::optional<DTypeLike>& precision) {
            return from_bytes(data, context_on(device),
                              precision_of("Network.from_bytes", precision));
          },
          "data"_a, "device"_a = nb::none(), "precision"_a = nb::none(),
          "`load`, from the contents of a file.")
      .def_static(
          "from_graph",
          [](std::string_view graph, const std::map<std::string, ArrayLike>& tensors,
             const MaybeDevice& device) {
            constexpr const char* kOp = "Network.from_graph";
            Call call(kOp);
            std::map<std::string, Tensor> given;
            for (const auto& [name, tensor] : tensors) given[name] = call.array(name, tensor);
            const Context context = context_on(device);
            const Weights weights(std::move(given), kOp);
            const ReleaseGil release;
            return Network::from_graph(context, graph, weights);
          },
          "graph"_a, "tensors"_a, "device"_a = nb::none(),
          "From a graph in JSON, as docs/network-format.md describes it. The tensors are copied.")
      .def("save", &Network::save, "path"_a, WithoutGil(),
           "Writes a safetensors file, which appears whole or not at all.")
      .def("to_bytes", to_bytes, "The contents of the file that `save` writes.")
      .def("__getstate__",
           [](const Network& self) { return pickled(to_bytes(self), self.device().name()); })
      .def("__setstate__",
           [](Network& self, const State& state) {
             const auto [bytes, device] = unpickled<nb::bytes, std::string>("Network", state);
             new (&self) Network(from_bytes(bytes, current_context(find_device(device)), {}));
           })
      .def(
          "quantized", call_quantized, "samples"_a, "budget"_a = kDefaultErrorBudget,
          R"(The network in int8, calibrated on a few real inputs: scans, or (features, coords, shape) each.

A scan is what `label` and `detect` take. A tuple's fourth entry is a dict of any further inputs.
The layers with the largest errors stay in float32 until, on the samples, each output is within
`budget` of this network's, as a relative L2 error. `quantization` has the errors.)")
      .def("with_scan", call_with_scan, "voxel_size"_a, "bounds"_a = nb::none(), nb::kw_only(),
           "fields"_a = nb::none(), "axes"_a = "zyx", "max_points_per_voxel"_a = nb::none(),
           "classes"_a = nb::tuple(), "output"_a = nb::none(), "codes"_a = nb::none(),
           "max_voxels"_a = nb::none(), "crop"_a = nb::none(), "rows"_a = "voxels",
           "columns"_a = nb::none(), "clip"_a = nb::none(), "centre"_a = "none",
           "scales"_a = nb::none(), "centre_rows"_a = false, "from_corner"_a = false,
           "block_margin"_a = nb::none(),
           R"(The same network, which now knows how to read scans. `save` stores that too.

`voxel_size` and `bounds` are as in `voxelize`; without bounds the grid has no edge. `fields` names
each input channel, by default x, y, z and, for a fourth, intensity: 'dx', 'dy' and 'dz' are a point's
place in its cell, 'x-mean' and 'x-centre' (and so for y and z) its offset from its voxel's mean and
centre, '|xyz|' and '|xyz-centre|' its distances, 'one' is 1, and any other is a field of the scan.
`axes` is 'zyx' or 'xyz', or 'yx' or 'xy' for pillars of any height. `rows` is 'voxels' (means),
'points', or 'padded_points' (with a row of zeros for each voxel that is not full). Points outside
`crop` are dropped, as are the voxels after the first `max_voxels`. `columns` names a scan's columns.
`output` has a score for each of the `classes`; by default it is the last on the input's sites.
For a detector, `classes` names each label. `codes` has each class's ASPRS number, for the
`classification` of LAS files.

Points are held within `clip`, and then `centre` moves them: 'middle' in x and y, and 'floor' also by
their lowest z. `scales` multiply the fields. For each run, `centre_rows` centres the fields x and y,
and `from_corner` makes the lowest coordinates 0. With `block_margin`, a large scan is labelled in
blocks that see that many cells around them.)");
}

void bind_running(nb::class_<Network>& type) {
  type.def("__call__", call_network, "features"_a, "coords"_a, "shape"_a = nb::none(),
           "batch_size"_a = nb::none(), "inputs"_a,
           R"(The outputs by name, in the model's order: a `SparseOutput` or a `Tensor` each.

`features` is [sites, in_channels] and `coords` is int32 or int64 [sites, 1 + axes], batch first. By
default `shape` is the exported example's, and `batch_size` is the largest batch index plus one. Any further
`inputs` are given by name.)")
      .def(
          "enqueue",
          [](const Network& self, const ArrayLike& features, const ArrayLike& coords,
             const MaybeShape& shape, int64_t batch_size, int64_t capacity,
             const nb::kwargs& inputs) {
            Call call("Network.enqueue");
            const NetworkInput in = input_of(call, features, coords, shape, batch_size, inputs);
            return call.run(
                [&](const Context& context) { return self.enqueue(context, in, capacity); });
          },
          "features"_a, "coords"_a, "shape"_a = nb::none(), "batch_size"_a = 1, nb::kw_only(),
          "capacity"_a, "inputs"_a,
          R"(A run on a GPU without any wait, so that a CUDA graph can capture it.

`capacity` is the most sites that any step makes. Rows whose batch index is -1 are padding.)")
      .def(
          "profile",
          [](const Network& self, const ArrayLike& features, const ArrayLike& coords,
             const MaybeShape& shape, std::optional<int64_t> batch_size, int runs,
             const nb::kwargs& inputs) {
            Call call("Network.profile");
            const NetworkInput in = input_of(call, features, coords, shape, batch_size, inputs);
            return call.run([&](const Context& context) {
              return until_signal([&] { return self.profile(context, in, runs); });
            });
          },
          "features"_a, "coords"_a, "shape"_a = nb::none(), "batch_size"_a = nb::none(),
          nb::kw_only(), "runs"_a = 5, "inputs"_a,
          "Each step's time, pairs and share of the peak, in the fastest of `runs` runs.")
      .def("voxelize", voxelize_scan, "points"_a,
           "The input for a scan. `points` is float32 or float64, with the `scan.columns`.")
      .def("label", label_scan, "points"_a, nb::kw_only(), "tile_size"_a = kDefaultTileSize,
           "progress"_a = nb::none(),
           R"(uint8 [points]: the best class in each point's voxel, or `UNLABELLED`.

A large scan is labelled in tiles of about `tile_size` voxels, with the labels of one run over all of
it. `progress` is given each share of the work as it is done. `points` is an array with the
`scan.columns`, a `PointMessage`, or a PointCloud2 of ROS or rosbags.)")
      .def("detect", detect_boxes, "points"_a,
           "A detector's boxes in a scan, best first. `points` is as for `label`.");
}

void bind_properties(nb::class_<Network>& type) {
  type.def(
          "outputs",
          [](const Network& self, const MaybeShape& shape, std::optional<int64_t> batch_size) {
            const Call call("Network.outputs");
            return self.outputs(
                shape ? std::optional(call.integers("shape", *shape)) : std::nullopt, batch_size);
          },
          "shape"_a = nb::none(), "batch_size"_a = nb::none(),
          "What is known of the outputs before a run.")
      .def("inputs", &Network::inputs, "What it takes: `coords`, `features`, and any others.")
      .def("passes", &Network::passes, "Each pass's name with the graph after it, as a table.")
      .def_prop_ro(
          "scan", [](const Network& self) { return self.scan(); }, "What `with_scan` set.")
      .def_prop_ro("is_detector", &Network::is_detector,
                   "Whether it has the outputs 'boxes', 'scores' and 'labels'.")
      .def_prop_ro("quantization", &Network::quantization, "What `quantized` measured.")
      .def_prop_ro(
          "reach", [](const Network& self) { return as_tuple(self.reach()); },
          "For each axis, how many cells away an input can be and still change an output's row.")
      .def_prop_ro(
          "stride", [](const Network& self) { return as_tuple(self.stride()); },
          "For each axis, the shift of the input that moves every level's sites by whole cells.")
      .def_prop_ro("device", &Network::device, nb::rv_policy::reference)
      .def_prop_ro("dtype", &Network::dtype, "Of the outputs.")
      .def_prop_ro("precision", &Network::precision, "Of the weights.")
      .def_prop_ro("in_channels", &Network::in_channels)
      .def_prop_ro(
          "shape", [](const Network& self) { return as_tuple(self.shape()); },
          "The exported example's. Zeros if the grid has no edge, or if each run finds its own.")
      .def("__str__", &Network::to_string)
      .def("__repr__", [](const Network& self) {
        Names names;
        for (const OutputInfo& output : self.outputs()) names.push_back(output.name);
        return fmt::format("<Network on {} in {}: {} channels to {:?}>", self.device().name(),
                           name_of(self.precision()), self.in_channels(),
                           fmt::to_string(fmt::join(names, ", ")));
      });
}

}  // namespace

void bind_network(nb::module_& module) {
  module.attr("MAX_NETWORK_CHANNELS") = kMaxNetworkChannels;
  bind_network_records(module);
  nb::class_<QueuedRun>(module, "QueuedRun", "What `Network.enqueue` gives.")
      .def_prop_ro(
          "padded", [](const QueuedRun& self) { return by_name(self.padded()); },
          "The outputs, whose padding has coordinates of -1 and features of 0. NaN after a "
          "failure.")
      .def("wait", wait_for, "Waits, raises if the capacity was passed, and gives the outputs.");
  auto type =
      plan_class<Network>(module, "Network",
                          R"(A trained graph of sparse and row-wise layers, with its weights.

`skerry.torch.export` makes one. It never changes, and any number of threads may call it. `str` gives
the graph as a table.)");
  bind_making(type);
  bind_running(type);
  bind_properties(type);
}

}  // namespace skerry::python
