// A trained network from one file: a graph of sparse and row-wise steps with its weights.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/conv/voxelize.h"
#include "skerry/nn/weights.h"
#include "skerry/point_message.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

class Safetensors;

namespace nn {
struct Model;
}

/// The newest format that `Network::load` reads, and the one that `save` writes.
inline constexpr int kNetworkFormat = 2;

inline constexpr int64_t kMaxNetworkSteps = 16384;
inline constexpr int64_t kMaxNetworkChannels = 65536;

/// The label of a point that is not finite, outside the bounds, or a stray. Classes are below it.
inline constexpr uint8_t kUnlabelled = 255;

/// What a row of a network's input stands for.
enum class ScanRows : uint8_t {
  kVoxels,  ///< A voxel, with the mean of each field over its points.
  kPoints,  ///< A point, with its voxel's coordinates.

  /// The same, and a row of zeros for each voxel that is not full. A maximum over a voxel's rows is
  /// then that over `max_points_per_voxel` slots that are padded with zeros.
  kPaddedPoints,
};

/// Where a scan is moved before its voxels are found.
enum class ScanCentre : uint8_t {
  kOff,
  kMiddle,  ///< The middle of its extent in x and y becomes zero.
  kFloor,   ///< So does its lowest z.
};

/// How the points of a scan become a network's input, and its outputs their labels or boxes.
struct SKERRY_API ScanSettings {
  /// What `Network::label` and `Network::detect` take for each point: the `scan_columns`, or
  /// without any the `used_columns()`.
  std::vector<std::string> columns() const;

  /// x, y, z, and then the other `fields` that a scan has to supply.
  std::vector<std::string> used_columns() const;

  std::array<double, 3> voxel_size{};  ///< x, y, z.

  /// The lowest x, y, z and then the highest. Cells are then `voxelize`'s. Without
  /// bounds a point's cell is floor(p / voxel_size) in float64, on a grid that has no edge.
  std::optional<std::array<double, 6>> bounds = {};

  /// One for each input channel. "dx", "dy" and "dz" are a point's place in its cell, from -0.5 to
  /// 0.5, and "one" is 1. "x-mean" and "x-centre", and the same for y and z, are its offset from
  /// the mean of its voxel's points and from the voxel's centre. "|xyz|" and "|xyz-centre|" are its
  /// distance from zero and from that centre. Any other name is a field of the scan.
  std::vector<std::string> fields = {"x", "y", "z", "intensity"};

  /// The order of the coordinates: "zyx", "xyz", "yx" or "xy". Without z, a voxel has any height.
  std::string axes = "zyx";

  std::optional<int64_t> max_points_per_voxel = {};  ///< Later points are labelled all the same.
  std::vector<std::string> classes = {};  ///< None, or a name for each score or each box's label.

  /// The output that has the scores. By default it is the last one on the input's sites.
  std::string output = {};

  /// None, or for each score its class's number in LAS files, as the ASPRS defines them.
  std::vector<int64_t> codes = {};

  std::optional<int64_t> max_voxels = {};  ///< Those whose first points come first are kept.

  /// The lowest x, y, z and then the highest that a point may have, both included. They are rounded
  /// to the dtype in which cells are found, and may be infinite.
  std::optional<std::array<double, 6>> crop = {};

  ScanRows rows = ScanRows::kVoxels;

  /// None, or the columns that the model's scans have: x, y, z, and others that it may not use.
  std::vector<std::string> scan_columns = {};

  // The rest is for networks that label points, and have no `bounds`.

  /// Points are first held within the lowest x, y, z and then the highest.
  std::optional<std::array<double, 6>> clip = {};
  ScanCentre centre = ScanCentre::kOff;

  std::vector<double> scales = {};  ///< None, or a factor for each of `fields`.
  bool centre_rows = false;  ///< Whether a run's fields x and y count from their extent's middle.
  bool from_corner = false;  ///< Whether a run's lowest coordinate on each axis is 0.

  /// For a network that has no reach. A large scan is then labelled in blocks, each as a scan of
  /// its own with this many cells around it.
  std::optional<int64_t> block_margin = {};
};

/// What a detector finds in a scan, best first.
struct Detections {
  int64_t size() const { return scores.size(); }

  /// [size, 7 or more]: x, y, z of the centre, length, width, height, and the heading from +x
  /// towards +y in radians. Velocity follows where the model has it.
  Tensor boxes;
  Tensor scores;  ///< [size]
  Tensor labels;  ///< int64 [size], from 0.
};

inline constexpr int64_t kDefaultTileSize = 300000;

struct LabelOptions {
  int64_t tile_size = kDefaultTileSize;  ///< About the most voxels of one run, margins included.
  std::function<void(double)> progress = {};  ///< Is given each share of the work as it is done.
};

enum class OutputKind : uint8_t {
  kSparse,  ///< Features with their sites.
  kRows,    ///< Features alone, since the model returned a plain [sites, channels] tensor.
  kDense,
};

/// What is known of an output before a run.
struct OutputInfo {
  std::string name;
  OutputKind kind;
  bool on_input_sites;  ///< Whether its rows are the input's, in the caller's order.
  Dims features_shape;  ///< With -1 for a size that depends on the coordinates.
  Dims shape;           ///< The spatial shape of its sites, with -1 if each run has its own.
  DType dtype;
};

/// One of the tensors that a network takes.
struct InputInfo {
  std::string name;
  int64_t channels;            ///< The values in each row.
  std::optional<DType> dtype;  ///< None for features, which may have any real dtype.
  bool on_input_sites;         ///< Whether it has a row for each of `coords`.
};

/// The arguments of a run.
struct NetworkInput {
  Tensor features;
  Tensor coords;
  std::optional<Dims> shape = {};
  std::optional<int64_t> batch_size = {};
  std::map<std::string, Tensor> others = {};  ///< The further `Network::inputs`, by name.
};

struct NetworkOutput {
  std::string name;
  Tensor features;               ///< [sites, channels], or the whole of a dense output.
  std::optional<Tensor> coords;  ///< Of a sparse output, in the dtype of the input's.
  Dims shape;                    ///< The spatial shape of its sites.
};

/// In the order in which the model returned them.
struct SKERRY_API NetworkOutputs : std::vector<NetworkOutput> {
  using vector::operator[];

  /// Throws a `ValueError` that lists the names if there is no such output.
  const NetworkOutput& operator[](std::string_view name) const;
};

/// A run on a GPU for which nothing has waited. If it was captured in a CUDA graph, each launch of
/// the graph writes these results anew.
class SKERRY_API QueuedRun {
 public:
  /// An output that is not on the input's sites has up to `capacity` rows. Padding comes last, with
  /// coordinates of -1 and features of 0. After a failure every site's features are NaN.
  const NetworkOutputs& padded() const { return padded_; }

  /// Waits for the context's stream, and gives views of the outputs without that padding. Throws if
  /// a set of sites passed the capacity, or a site of the input lies outside the grid.
  NetworkOutputs wait(const Context& context) const;

 private:
  friend class Network;

  QueuedRun(std::shared_ptr<const nn::Model> model, NetworkOutputs padded, Tensor status,
            int64_t capacity);

  std::shared_ptr<const nn::Model> model_;
  NetworkOutputs padded_;
  Tensor status_;
  int64_t capacity_;
};

struct StepProfile {
  std::string name;
  std::string op;  ///< With what was folded into it, such as "conv+batch_norm+relu".
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t sites = 0;
  int64_t pairs = 0;
  double flops = 0;
  double seconds = 0;
};

struct SKERRY_API NetworkProfile {
  double flops() const;
  double seconds() const;

  /// A table with a line for each step, and the total.
  std::string to_string() const;

  std::vector<StepProfile> steps;  ///< Ordering the sites and each rulebook are steps too.
  double peak_flops = 0;           ///< Per second: the device's float32 FMAs, as measured.
};

struct LayerError {
  std::string name;
  bool is_integer;  ///< If not, it stayed in float32.
  double error;     ///< That of its result, if it alone were in int8.
};

/// What `Network::quantized` measured: relative L2 errors on its samples, of at most 1.
struct SKERRY_API Quantization {
  std::string to_string() const;

  std::vector<LayerError> layers;
  double error = 0;  ///< The largest among the network's outputs.
};

inline constexpr double kDefaultErrorBudget = 0.1;

/// Immutable and cheap to copy; any thread and any stream of its device may run it.
///
/// A file or graph that is damaged, or past a limit, is a `ValueError` that names it and the cause.
class SKERRY_API Network {
 public:
  /// Takes the weights to the context's device, and packs them. The weights are rounded to
  /// `precision`, by default the stored one. So are the features between steps, on a device that
  /// multiplies that dtype faster than float32.
  static Network load(const Context& context, const std::filesystem::path& path,
                      std::optional<DType> precision = {});

  /// The same from the contents of a file, which are not needed afterwards.
  static Network from_bytes(const Context& context, std::span<const std::byte> bytes,
                            std::optional<DType> precision = {});

  /// From a graph as docs/network-format.md describes it. The weights are copied.
  static Network from_graph(const Context& context, std::string_view graph, const Weights& weights);

  // Declaring these leaves no move, so that a handle is never empty.
  Network(const Network&) = default;
  Network& operator=(const Network&) = default;

  /// The file appears whole or not at all.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> to_bytes() const;

  /// `features` is [sites, in_channels()], of any real dtype, and `coords` is int32 or int64
  /// [sites, 1 + axes]. By default `shape` is `shape()`, and `batch_size` is the largest batch
  /// index plus one. The real outputs have `dtype()`, and share no memory with the input or with
  /// later runs.
  NetworkOutputs operator()(const Context& context, const Tensor& features, const Tensor& coords,
                            const std::optional<Dims>& shape = {},
                            std::optional<int64_t> batch_size = {}) const;

  /// The same for a network with further inputs.
  NetworkOutputs operator()(const Context& context, const NetworkInput& input) const;

  /// The same on a GPU without any wait, so that a CUDA graph can capture it. `capacity` is the
  /// most sites that any step makes. Rows of the input whose batch index is -1 are padding, and
  /// `batch_size` is by default 1. docs/gpu.md has the limits.
  QueuedRun enqueue(const Context& context, const NetworkInput& input, int64_t capacity) const;

  /// Runs it once to warm up, and then `runs` times with a timer on each step. Gives the fastest.
  NetworkProfile profile(const Context& context, const Tensor& features, const Tensor& coords,
                         const std::optional<Dims>& shape = {},
                         std::optional<int64_t> batch_size = {}, int runs = 5) const;
  NetworkProfile profile(const Context& context, const NetworkInput& input, int runs = 5) const;

  /// The network in int8, calibrated on a few real inputs. The layers with the largest errors stay
  /// in float32 until, on the samples, each output is within `budget` of this network's.
  Network quantized(const Context& context, std::span<const NetworkInput> samples,
                    double budget = kDefaultErrorBudget) const;
  std::optional<Quantization> quantization() const;

  /// The same network, which now knows how to read scans.
  Network with_scan(ScanSettings settings) const;
  const std::optional<ScanSettings>& scan() const;

  /// The input for a scan. `points` is float32 or float64, with the `columns()` of `scan()`. If the
  /// rows are points, they are in the order of their sites, and `point_to_voxel` names a row.
  Voxels voxelize(const Context& context, const Tensor& points) const;

  /// The same as the arguments of a run, such as `quantized` and `profile` take.
  NetworkInput input_for(const Context& context, const Tensor& points) const;
  NetworkInput input_for(const Context& context, const PointMessage& points) const;

  /// uint8 [points]: the class with the highest score in each point's voxel, or `kUnlabelled`. A
  /// large scan is labelled in tiles, with the labels of one run over all of it. A network without
  /// a `reach()` does run over all of it, unless its settings have a `block_margin`.
  Tensor label(const Context& context, const Tensor& points,
               const LabelOptions& options = {}) const;
  Tensor label(const Context& context, const PointMessage& points,
               const LabelOptions& options = {}) const;

  /// Whether it has the outputs "boxes", "scores" and "labels", with a row for each box.
  bool is_detector() const;

  /// The boxes of a scan. Among equal scores, the network's order is kept.
  Detections detect(const Context& context, const Tensor& points) const;
  Detections detect(const Context& context, const PointMessage& points) const;

  /// For each axis, how many cells away an input can be and still change an output's row. Throws if
  /// there is no such limit, as with a global step.
  Dims reach() const;

  /// For each axis, the shift of the input that moves every level's sites by whole cells.
  Dims stride() const;

  /// "coords" and "features", and any others.
  std::vector<InputInfo> inputs() const;

  std::vector<OutputInfo> outputs(const std::optional<Dims>& shape = {},
                                  std::optional<int64_t> batch_size = {}) const;

  Device& device() const;
  DType dtype() const;      ///< Of the outputs.
  DType precision() const;  ///< Of the weights: int8 if any layer's is.
  int64_t in_channels() const;

  /// That of the exported example. It is zeros if the grid has no edge, or if each run finds its
  /// own from the coordinates.
  const Dims& shape() const;

  /// The graph as a table.
  std::string to_string() const;

  /// Each pass's name with the graph after it, as a table of all of its steps.
  std::vector<std::pair<std::string, std::string>> passes() const;

 private:
  Network(const Context& context, const Safetensors& file, std::optional<DType> precision);
  Network(std::shared_ptr<const nn::Model> model, std::optional<ScanSettings> scan);

  std::shared_ptr<const nn::Model> model_;
  std::optional<ScanSettings> scan_;
};

}  // namespace skerry
