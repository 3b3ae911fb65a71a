// From a scan's points to a network's input, and from its scores to their labels. One source for
// both platforms.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "base/real.h"
#include "nn/model.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

// Where an input channel comes from, if not from a column of the points.
constexpr int32_t kOne = -4;
constexpr int32_t kPlaceAlongX = -3;

/// Past this, float64 no longer tells cells apart.
constexpr double kLastCell = 0x1p52;

std::optional<int32_t> made_field(const std::string& name) {
  if (name == "one") return kOne;
  if (name == "dx" || name == "dy" || name == "dz") return kPlaceAlongX + (name[1] - 'x');
  return {};
}

template <class T>
struct Points {
  SKERRY_HOST_DEVICE T at(int64_t point, int64_t column) const {
    return data[point * stride + column];
  }

  const T* data;
  int64_t stride;
};

/// Cells plus `kLastCell`, which makes them positive.
struct CellRange {
  uint64_t lowest[3];
  uint64_t not_highest[3];
};

template <class T>
struct FindCellRange {
  SKERRY_HOST_DEVICE void operator()(int64_t i, CellRange* range) const {
    double cells[3];
    for (int axis = 0; axis < 3; ++axis) {
      cells[axis] = std::floor(points.at(i, axis) / size[axis]);
      if (!(std::abs(cells[axis]) < kLastCell)) return;
    }
    for (int axis = 0; axis < 3; ++axis) {
      lower_to(&range->lowest[axis], static_cast<uint64_t>(cells[axis] + kLastCell));
      lower_to(&range->not_highest[axis], ~static_cast<uint64_t>(cells[axis] + kLastCell));
    }
  }

  Points<T> points;
  double size[3];
};

/// Writes three coordinates for `voxelize`, and then the channels. Without bounds the coordinates
/// are whole cells from `origin`, so that no rounding depends on where the grid starts.
template <class T, class Real>
struct FillTable {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* sources, Real* table) const {
    Real* row = table + i * (3 + channels);
    Real places[3];
    for (int axis = 0; axis < 3; ++axis) {
      const auto given = static_cast<Real>(points.at(i, axis));
      const Real position = (is_bounded ? given - origin[axis] : given) / size[axis];
      const Real cell = std::floor(position);
      row[axis] = is_bounded ? given : cell - origin[axis];
      places[axis] = position - cell - Real(0.5);
    }
    for (int64_t c = 0; c < channels; ++c) {
      row[3 + c] = sources[c] >= 0      ? static_cast<Real>(points.at(i, sources[c]))
                   : sources[c] == kOne ? 1
                                        : places[sources[c] - kPlaceAlongX];
    }
  }

  Points<T> points;
  int64_t channels;
  bool is_bounded;
  Real size[3] = {};
  Real origin[3] = {};
};

struct SwapXAndZ {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* coords) const {
    const int32_t z = coords[4 * i + 1];
    coords[4 * i + 1] = coords[4 * i + 3];
    coords[4 * i + 3] = z;
  }
};

template <class T>
struct LabelPoint {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* point_to_voxel, const T* scores,
                                     uint8_t* labels) const {
    labels[i] = kUnlabelled;
    if (point_to_voxel[i] < 0) return;
    const T* row = scores + point_to_voxel[i] * classes;
    int64_t best = 0;
    for (int64_t c = 0; c < classes; ++c) {
      const SumType<T> score = row[c];
      if (std::isnan(score)) return;
      if (score > static_cast<SumType<T>>(row[best])) best = c;
    }
    labels[i] = static_cast<uint8_t>(best);
  }

  int64_t classes;
};

class Voxelizer {
 public:
  Voxelizer(std::string_view op, const Context& context, const Network& network,
            const nn::Graph& graph)
      : op_(op),
        context_(context),
        network_(network),
        graph_(graph),
        scan_(settings_of(op, network)) {}

  Voxels run(const Tensor& given) const {
    const std::vector<std::string> columns = scan_.columns();
    Arguments(op_, context_).check("points", given, 2);
    check_dtype<float, double>(op_, "points", given.dtype());
    if (given.shape()[1] != std::ssize(columns)) {
      fail(op_, "points must have the columns {}, got shape {}", fmt::join(columns, ", "),
           given.shape());
    }
    const Tensor rows = with_dense_rows(context_, given);
    const TensorOperation operation(context_.stream(), op_, {&rows}, {});
    Voxels voxels = visit_dtype<float, double>(rows.dtype(), [&]<class T>() {
      const Points<T> points{rows.data<T>(), rows.strides()[0]};
      return scan_.bounds ? within(*scan_.bounds, points, rows.shape()[0])
                          : anywhere(points, rows.shape()[0]);
    });
    voxels.features = astype(context_, voxels.features.slice(1, {3}), sum_dtype(network_.dtype()));
    if (scan_.axes == "xyz") {
      for_range(context_.stream(), {voxels.coords.shape()[0], op_}, SwapXAndZ{},
                voxels.coords.view<int32_t>());
      std::ranges::reverse(voxels.shape);
    }
    // SECOND's grid is one cell higher than its bounds.
    for (size_t axis = 0; scan_.bounds && axis < 3; ++axis)
      voxels.shape[axis] = std::max(voxels.shape[axis], network_.shape()[axis]);
    return voxels;
  }

 private:
  static const ScanSettings& settings_of(std::string_view op, const Network& network) {
    const auto& scan = network.scan();
    if (!scan) fail(op, "the network has no voxel grid: give it one with with_scan");
    return *scan;
  }

  template <class T>
  Voxels within(const std::array<double, 6>& bounds, Points<T> points, int64_t count) const {
    FillTable<T, T> fill{points, std::ssize(scan_.fields), true};
    std::copy_n(scan_.voxel_size.begin(), 3, fill.size);
    std::copy_n(bounds.begin(), 3, fill.origin);
    return group(fill, count, scan_.voxel_size, bounds);
  }

  /// The grid has room for all that the network reaches, and starts at a multiple of its stride.
  template <class T>
  Voxels anywhere(Points<T> points, int64_t count) const {
    FindCellRange<T> find{points, {}};
    std::ranges::copy(scan_.voxel_size, find.size);
    auto found = new_verdict<CellRange>(context_);
    for_range(context_.stream(), {count, op_, kIndexGrain}, find, found.view());
    const CellRange range = read_element(context_, found.view());
    FillTable<T, double> fill{points, std::ssize(scan_.fields), false};
    std::ranges::copy(scan_.voxel_size, fill.size);
    const Dims reach = nn::reach_of(graph_);
    const Dims stride = network_.stride();
    std::array<double, 6> bounds{};
    for (int axis = 0; axis < 3; ++axis) {
      const auto cell = [&](uint64_t raised) {
        return range.lowest[0] == kNone ? 0 : static_cast<double>(raised) - kLastCell;
      };
      const int own = scan_.axes == "xyz" ? axis : 2 - axis;
      const auto step = static_cast<double>(stride[own]);
      const auto margin = static_cast<double>(reach[own]);
      fill.origin[axis] = std::floor((cell(range.lowest[axis]) - margin) / step) * step;
      bounds[3 + axis] = std::ceil((cell(~range.not_highest[axis]) + margin + 1) / step) * step -
                         fill.origin[axis];
    }
    if (std::ranges::max(bounds) > kMaxRows || bounds[3] * bounds[4] * bounds[5] >= 0x1p62) {
      fail(op_,
           "the points lie {:g} x {:g} x {:g} cells apart, and a grid has 2^31 on an axis and "
           "2^62 in all: remove those that are far out",
           bounds[3], bounds[4], bounds[5]);
    }
    Voxels voxels = group(fill, count, {1, 1, 1}, bounds);
    for (int axis = 0; axis < 3; ++axis) voxels.origin[axis] = fill.origin[axis] * fill.size[axis];
    return voxels;
  }

  template <class T, class Real>
  Voxels group(const FillTable<T, Real>& fill, int64_t count, const std::array<double, 3>& size,
               const std::array<double, 6>& bounds) const {
    const std::vector<std::string> columns = scan_.columns();
    std::vector<int32_t> sources;
    sources.reserve(scan_.fields.size());
    for (const std::string& field : scan_.fields) {
      sources.push_back(made_field(field).value_or(
          static_cast<int32_t>(std::ranges::find(columns, field) - columns.begin())));
    }
    const Tensor list = Tensor::from_values(context_, sources, {fill.channels});
    const Tensor table = Tensor::empty(context_, {count, 3 + fill.channels}, dtype_of<Real>());
    for_range(context_.stream(), {count, op_, kIndexGrain}, fill, list.view<const int32_t>(),
              table.view<Real>());
    Voxels voxels = voxelize(context_, table, size, {bounds, {}, scan_.max_points_per_voxel});
    if (voxels.num_over_cap > 0) {
      // A point past the cap takes no part in the features, but it does lie in the voxel.
      voxels.point_to_voxel = voxelize(context_, table, size, {bounds}).point_to_voxel;
    }
    return voxels;
  }

  std::string_view op_;
  const Context& context_;
  const Network& network_;
  const nn::Graph& graph_;
  const ScanSettings& scan_;
};

void check_grid(std::string_view op, const ScanSettings& scan) {
  for (int axis = 0; axis < 3; ++axis) {
    const double size = scan.voxel_size[axis];
    if (std::isnan(size) || size < 1e-30 || size > 1e30)
      fail(op, "voxel_size must be positive and finite, got {}", scan.voxel_size);
    if (!scan.bounds) continue;
    const double cells = std::round(((*scan.bounds)[3 + axis] - (*scan.bounds)[axis]) / size);
    if (std::isnan(cells) || cells < 1 || cells > kMaxRows) {
      fail(op,
           "bounds must be the lowest x, y, z and then the highest, 1 to {} voxels apart, got {}",
           kMaxRows, *scan.bounds);
    }
  }
  if (scan.axes != "zyx" && scan.axes != "xyz")
    fail(op, "axes must be 'zyx' or 'xyz', got '{}'", scan.axes);
  if (scan.max_points_per_voxel && *scan.max_points_per_voxel < 1)
    fail(op, "max_points_per_voxel must be at least 1, got {}", *scan.max_points_per_voxel);
}

}  // namespace

ScanSettings nn::checked_scan(std::string_view op, const Graph& graph, ScanSettings settings) {
  if (graph.shape.size() != 3)
    fail(op, "a scan has 3 axes, and the network has {}", graph.shape.size());
  check_grid(op, settings);
  if (std::ssize(settings.fields) != graph.steps[0].channels) {
    fail(op, "fields must name the network's {} input channels, got {}", graph.steps[0].channels,
         settings.fields);
  }
  const GraphOutput* scores = nullptr;
  for (const GraphOutput& output : graph.outputs) {
    const Step& step = graph.steps[output.step];
    const bool is_wanted = settings.output.empty() || settings.output == output.name;
    if (is_wanted && step.sites == 0 && !step.is_dense() && step.channels <= kUnlabelled)
      scores = &output;
  }
  if (scores == nullptr) {
    if (settings.output.empty() && settings.classes.empty()) return settings;
    fail(op, "no output{} has up to {} scores on the input's sites",
         settings.output.empty() ? "" : " named '" + settings.output + "'", kUnlabelled);
  }
  settings.output = scores->name;
  const int64_t channels = graph.steps[scores->step].channels;
  if (!settings.classes.empty() && std::ssize(settings.classes) != channels) {
    fail(op, "classes must name the {} scores of '{}', got {} names", channels, scores->name,
         settings.classes.size());
  }
  return settings;
}

std::vector<std::string> ScanSettings::columns() const {
  std::vector<std::string> names{"x", "y", "z"};
  for (const std::string& field : fields) {
    if (!made_field(field) && std::ranges::count(names, field) == 0) names.push_back(field);
  }
  return names;
}

Voxels Network::voxelize(const Context& context, const Tensor& points) const {
  return Voxelizer("Network.voxelize", context, *this, model_->graph).run(points);
}

Tensor Network::label(const Context& context, const Tensor& points) const {
  constexpr std::string_view kOp = "Network.label";
  const Voxelizer voxelizer(kOp, context, *this, model_->graph);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the voxelizer has checked it.
  const std::string& name = scan_.value().output;
  if (name.empty())
    fail(kOp, "no output of the network has up to {} scores on the input's sites", kUnlabelled);
  const Voxels voxels = voxelizer.run(points);
  const Tensor scores =
      (*this)(context, voxels.features, voxels.coords, voxels.shape, 1)[name].features;
  Tensor labels = Tensor::empty(context, voxels.point_to_voxel.shape(), DType::kUInt8);
  const TensorOperation operation(context.stream(), kOp, {&scores}, {});
  visit_real(scores.dtype(), [&]<class T>() {
    for_range(context.stream(), {labels.size(), kOp, kIndexGrain}, LabelPoint<T>{scores.shape()[1]},
              voxels.point_to_voxel.view<const int32_t>(), scores.view<const T>(),
              labels.view<uint8_t>());
  });
  return labels;
}

}  // namespace skerry
