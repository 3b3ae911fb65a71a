// One source for both platforms.
#include "scan/voxelizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/interrupt.h"
#include "base/real.h"
#include "scan/adjust.h"
#include "scan/rows.h"
#include "scan/select.h"
#include "scan/settings.h"
#include "skerry/conv/rulebook.h"

namespace skerry::scan {
namespace {

constexpr int64_t kMostShares = 256;

struct Dropped {
  uint32_t not_finite;
  uint32_t all;
};

/// Each call takes a run of points: many on the CPU, one on a GPU.
template <class T, class Real>
struct KeyPoints {
  SKERRY_HOST_DEVICE void operator()(int64_t number, uint64_t* keys, int32_t* points,
                                     Dropped* dropped) const {
    const Cloud<T, Real> own = cloud;  // No store can change a copy.
    const int64_t end = (number + 1) * run < count ? (number + 1) * run : count;
    Dropped here{};
    for (int64_t i = number * run; i < end; ++i) {
      const int32_t point = points[i] = list != nullptr ? list[i] : static_cast<int32_t>(i);
      bool is_finite = true;
      for (int axis = 0; axis < 3; ++axis) is_finite &= std::isfinite(own.points.at(point, axis));
      for (int64_t c = 0; c < other_count; ++c)
        is_finite &= std::isfinite(own.points.at(point, others[c]));
      const uint64_t key = keys[i] = is_finite ? own.key_of(point) : kNone;
      here.not_finite += is_finite ? 0 : 1;
      here.all += key == kNone ? 1 : 0;
    }
    if (here.not_finite > 0) add_to(&dropped->not_finite, here.not_finite);
    if (here.all > 0) add_to(&dropped->all, here.all);
  }

  Cloud<T, Real> cloud;
  const int32_t* list;
  int64_t count;
  int64_t run;
  const int32_t* others;  // The columns that are read, beside x, y and z.
  int64_t other_count;
};

/// Gives 0 past the last voxel, so that a scan leaves the total there.
struct CountRows {
  SKERRY_HOST_DEVICE void operator()(int64_t voxel, int32_t* counts) const {
    const int32_t kept = voxel < voxels ? plan.kept(voxel) : 0;
    counts[voxel] = kept + (kept > 0 && with_padding && plan.pads(kept) ? 1 : 0);
  }

  RowPlan plan;
  int64_t voxels;
  bool with_padding;
};

/// A point past the cap takes no part in the features, but it does lie in the voxel.
struct NameRows {
  SKERRY_HOST_DEVICE void operator()(int64_t voxel, int32_t* point_to_row) const {
    const int32_t* points = plan.groups.points + plan.groups.begin(voxel);
    const int32_t own_rows = plan.rows == ScanRows::kVoxels ? 0 : plan.kept(voxel);
    const auto first = static_cast<int32_t>(earlier + plan.first_row(voxel));
    for (int32_t i = 0, size = plan.groups.size(voxel); i < size; ++i)
      point_to_row[points[i]] = first + (i < own_rows ? i : 0);
  }

  RowPlan plan;
  int64_t earlier;
};

/// By a hash of the cell, so that a cell's points stay together and the shares are even.
template <class T, class Real>
struct ChooseShare {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint8_t* shares) const {
    const uint64_t key = cloud.key_of(i);
    const uint64_t seed = key != kNone ? key : i;
    shares[i] = static_cast<uint8_t>((seed * 0x9e3779b97f4a7c15 >> 32) * count >> 32);
  }

  Cloud<T, Real> cloud;
  uint64_t count;
};

struct IsInShare {
  SKERRY_HOST_DEVICE bool operator()(int32_t point) const { return shares[point] == share; }

  const uint8_t* shares;
  int64_t share;
};

/// Where each channel comes from, as `WriteRows` and `KeyPoints` take it.
struct Sources {
  Sources(const Context& context, const ScanSettings& scan, const Table& table) {
    const auto column = [&](const std::string& name) {
      return static_cast<int32_t>(std::ranges::find(table.columns, name) - table.columns.begin());
    };
    std::vector<int32_t> all;
    for (const std::string& field : scan.fields) {
      const std::optional<int32_t> own = made_field(field);
      all.push_back(own ? ~*own : column(field));
      made |= own ? 1U << *own : 0;
    }
    const std::vector<std::string> used = scan.used_columns();
    std::transform(used.begin() + 3, used.end(), std::back_inserter(all), column);
    list = Tensor::from_values(context, all, {std::ssize(all)});
  }

  Tensor list;  // An entry for each channel, and then the used columns past x, y and z.
  unsigned made = 0;
};

/// Replaces each count by the sum of those before it, and gives the total. Waits.
int64_t add_up_rows(std::string_view op, const Context& context, const CountRows& count,
                    Buffer<int32_t>& sums) {
  sums = Buffer<int32_t>(context, count.voxels + 1);
  for_range(context.stream(), {sums.size(), op}, count, sums.view());
  exclusive_scan(context, sums);
  return read_element(context, sums.view(), count.voxels);
}

Placement grid_for(std::string_view op, const Context& context, const Network& network,
                   const ScanSettings& scan, const Tensor& points, FunctionRef<Dims()> margin) {
  if (scan.bounds) return bounded_grid(op, scan, *scan.bounds);
  return place_grid(op, context, points, scan.voxel_size, along_xyz(scan, margin()),
                    along_xyz(scan, network.stride()));
}

}  // namespace

struct Voxelizer::Request {
  const Buffer<int32_t>* points = nullptr;  // By default all of them.
  bool by_arrival = false;
  bool counts = false;
  const Tensor* point_to_row = nullptr;  // To be written where a point has a row.
  int64_t earlier_rows = 0;
};

Voxelizer::Voxelizer(std::string_view op, const Context& context, const Network& network,
                     Table table, FunctionRef<Dims()> margin)
    : op_(op),
      context_(context),
      network_(network),
      scan_(settings_of(op, network)),
      table_(moved_points(context, scan_, std::move(table))),
      operation_(context.stream(), op, {&table_.points}, {}),
      placement_(grid_for(op, context, network, scan_, table_.points, margin)) {
  // Each point may bring a row of padding.
  if (scan_.rows == ScanRows::kPaddedPoints && table_.points.shape()[0] >= kMaxRows / 2) {
    fail(op, "points must have fewer than {} rows, got {}", kMaxRows / 2, table_.points.shape()[0]);
  }
}

template <class Visit>
decltype(auto) Voxelizer::visit_cloud(Visit visit) const {
  return visit_dtype<float, double>(table_.points.dtype(), [&]<class T>() {
    return scan_.bounds ? visit(Cloud<T, T>(table_.points, scan_, placement_))
                        : visit(Cloud<T, double>(table_.points, scan_, placement_));
  });
}

Voxels Voxelizer::make(const Request& request) const {
  const Stream& stream = context_.stream();
  const int64_t count = request.points ? request.points->size() : table_.points.shape()[0];
  const int64_t channels = std::ssize(scan_.fields);
  const Sources sources(context_, scan_, table_);
  const auto* const list = sources.list.data<int32_t>();
  Buffer<uint64_t> keys(context_, count);
  Buffer<int32_t> points(context_, count);
  auto tally = Buffer<Dropped>::zeros(context_, 1);
  visit_cloud([&]<class T, class Real>(const Cloud<T, Real>& cloud) {
    const int64_t run = context_.device() == cpu() ? kIndexGrain : 1;
    for_range(stream, {ceil_div(count, run), op_, 1},
              KeyPoints<T, Real>{cloud, request.points ? request.points->data() : nullptr, count,
                                 run, list + channels, sources.list.size() - channels},
              keys.view(), points.view(), tally.view());
  });
  const Dropped dropped = read_element(context_, tally.view());
  Groups groups(context_, std::move(keys), std::move(points), count - dropped.all,
                placement_.volume());
  groups.keep_first(context_, scan_.max_voxels.value_or(kMaxRows), request.by_arrival);

  const int64_t cap = std::min<int64_t>(scan_.max_points_per_voxel.value_or(kMaxRows), kMaxRows);
  RowPlan plan{groups.view(), scan_.rows, static_cast<int32_t>(cap)};
  Buffer<int32_t> first_rows;
  const int64_t rows = scan_.rows == ScanRows::kVoxels
                           ? groups.voxels()
                           : add_up_rows(op_, context_, {plan, groups.voxels(), true}, first_rows);
  plan.first_rows = first_rows.data();
  Voxels voxels{
      .features = Tensor::empty(context_, {rows, channels}, sum_dtype(network_.dtype())),
      .coords = Tensor::empty(context_, {rows, 1 + std::ssize(scan_.axes)}, DType::kInt32),
      .counts = {},
      .point_to_voxel = {},
      .shape = run_shape(scan_, placement_, network_.shape()),
      .num_not_finite = dropped.not_finite,
      .num_out_of_range = dropped.all - dropped.not_finite};
  const Range each_voxel{groups.voxels(), op_, kIndexGrain / 4};
  visit_cloud([&]<class T, class Real>(const Cloud<T, Real>& cloud) {
    const bool is_wide = voxels.features.dtype() == DType::kFloat64;
    for_range(stream, each_voxel,
              WriteRows<T, Real>{cloud, plan, list, channels, sources.made,
                                 is_wide ? nullptr : voxels.features.mutable_data<float>(),
                                 is_wide ? voxels.features.mutable_data<double>() : nullptr},
              voxels.coords.view<int32_t>());
    for (int axis = 0; axis < 3; ++axis)
      voxels.origin[axis] = cloud.ruler.start[axis] + cloud.first[axis] * scan_.voxel_size[axis];
  });
  scale_fields(context_, scan_, voxels.features);
  // The network then finds the grid as its model does.
  if (scan_.from_corner && network_.shape()[0] == 0) voxels.shape = network_.shape();
  if (request.point_to_row != nullptr) {
    for_range(stream, each_voxel, NameRows{plan, request.earlier_rows},
              request.point_to_row->view<int32_t>());
    voxels.point_to_voxel = *request.point_to_row;
  }
  if (request.counts) {
    const CountRows kept{plan, groups.voxels(), false};
    voxels.counts = Tensor::empty(context_, {groups.voxels()}, DType::kInt32);
    for_range(stream, each_voxel, kept, voxels.counts.view<int32_t>());
    Buffer<int32_t> sums;
    voxels.num_over_cap = count - dropped.all - add_up_rows(op_, context_, kept, sums);
  }
  return voxels;
}

bool Voxelizer::sees_order() const {
  return scan_.rows == ScanRows::kVoxels &&
         std::ranges::any_of(network_.inputs(), [](const InputInfo& input) {
           return input.name == "coords" && input.dtype == DType::kFloat64;
         });
}

Tensor Voxelizer::no_voxels() const {
  Tensor none = Tensor::empty(context_, {table_.points.shape()[0]}, DType::kInt32);
  fill8_async(context_.stream(), none.view<int32_t>(), 0xff);
  return none;
}

Voxels Voxelizer::all() const {
  const Tensor point_to_row = no_voxels();
  Voxels voxels = make({nullptr, scan_.rows == ScanRows::kVoxels, true, &point_to_row});
  const Dims lowered = anchor_rows(context_, scan_, voxels.features, voxels.coords);
  for (size_t i = 0; i < lowered.size(); ++i) {
    const int axis = scan_.axes[i] - 'x';
    voxels.origin[axis] += static_cast<double>(lowered[i]) * scan_.voxel_size[axis];
  }
  return voxels;
}

NetworkInput Voxelizer::input() const {
  const Voxels voxels = make({.by_arrival = sees_order()});
  anchor_rows(context_, scan_, voxels.features, voxels.coords);
  return {voxels.features, voxels.coords, voxels.shape, 1};
}

Survey Voxelizer::in_shares(int64_t share_size) const {
  const int64_t count = table_.points.shape()[0];
  const int64_t share_count = std::min(ceil_div(count, share_size), kMostShares);
  const Tensor point_to_row = no_voxels();
  if (share_count <= 1 || sees_order() || scan_.max_voxels || scan_.rows != ScanRows::kVoxels) {
    const Voxels voxels = make({.by_arrival = sees_order(), .point_to_row = &point_to_row});
    return {voxels.features, voxels.coords, point_to_row, voxels.shape};
  }
  const Stream& stream = context_.stream();
  Buffer<uint8_t> shares(context_, count);
  visit_cloud([&]<class T, class Real>(const Cloud<T, Real>& cloud) {
    for_range(stream, {count, op_, kIndexGrain},
              ChooseShare<T, Real>{cloud, static_cast<uint64_t>(share_count)}, shares.view());
  });
  // Rows that stay unused are never touched, and so take none of the CPU's memory.
  Survey survey{
      Tensor::empty(context_, {count, network_.in_channels()}, sum_dtype(network_.dtype())),
      Tensor::empty(context_, {count, 1 + std::ssize(scan_.axes)}, DType::kInt32),
      point_to_row,
      {}};
  int64_t done = 0;
  for (int64_t share = 0; share < share_count; ++share) {
    poll_interrupt();
    const Buffer<int32_t> points =
        select(context_, nullptr, count, IsInShare{shares.data(), share});
    const Voxels part =
        make({.points = &points, .point_to_row = &point_to_row, .earlier_rows = done});
    const Slice span{done, done + part.coords.shape()[0]};
    copy_elements(stream, part.features, survey.features.slice(0, span));
    copy_elements(stream, part.coords, survey.coords.slice(0, span));
    done += part.coords.shape()[0];
    survey.shape = part.shape;
  }
  survey.features = survey.features.slice(0, {0, done});
  survey.coords = survey.coords.slice(0, {0, done});
  return survey;
}

}  // namespace skerry::scan
