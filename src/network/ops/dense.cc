// Features on every cell of their grid: `dense`, `permute` and `reshape`.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "network/run/outputs.h"
#include "network/run/setup.h"
#include "ops/rowwise/move_rows.h"
#include "skerry/dense/copy.h"

namespace skerry::nn {
namespace {

Dims sizes_for(const Frame& frame, const DenseType& type) {
  return sizes_of(frame.where(), type, frame.level(0).batch_size, frame.level(0).shape);
}

class ToDense final : public Op {
 public:
  explicit ToDense(Attributes& attributes) : channels_first_(attributes.flag("channels_first")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    DenseType map{operands.features(0).on, operands.rows(0).channels, {}};
    const auto* sites = std::get_if<SitesType>(&operands.type_of(map.on));
    if (sites != nullptr && !sites->has_edge())
      operands.fail("dense needs an input with a 'shape'");
    if (sites != nullptr && sites->past_edge)
      operands.fail("dense has no cells for sites past the edge");
    const size_t axes = operands.grid_under(0).size();
    for (size_t size = 0; size <= axes; ++size) map.extents.push_back({1, 1U << size});
    map.extents.insert(channels_first_ ? map.extents.begin() + 1 : map.extents.end(),
                       {map.channels, 0});
    return {map};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& setup) const override {
    return [this, type = std::get<DenseType>(setup.result),
            dtype = setup.output_dtype](Frame& frame) {
      const Level& level = frame.level(0);
      const Tensor rows = sealed(frame.context(), frame.tensor(0), dtype, level, frame.capacity());
      if (level.cells != nullptr) return frame.give(every_cell(frame, rows));
      const Tensor map = Tensor::zeros(frame.lasting_context(), sizes_for(frame, type), dtype);
      conv::write_to_dense(frame.where(), frame.context(), rows, *level.side.sites, map,
                           channels_first_);
      frame.give(map);
    };
  }

 private:
  Tensor every_cell(const Frame& frame, const Tensor& rows) const {
    const Level& level = frame.level(0);
    const int64_t area = level.shape[0] * level.shape[1];
    Tensor cells =
        rowwise::taken_rows(channels_first_ ? frame.context() : frame.lasting_context(), rows,
                            level.cells->rows.subview(area, level.batch_size * area))
            .reshape({level.batch_size, level.shape[0], level.shape[1], rows.shape()[1]});
    if (!channels_first_) return cells;
    const Tensor moved = cells.permute({0, 3, 1, 2});
    Tensor map = Tensor::empty(frame.lasting_context(), moved.shape(), moved.dtype());
    copy_to(frame.context(), moved, map);
    return map;
  }

  bool channels_first_;
};

class Permute final : public Op {
 public:
  explicit Permute(Attributes& attributes) : axes_(attributes.sizes("axes")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const DenseType& given = operands.dense(0);
    Dims all(given.extents.size());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(all, axes_))
      operands.fail("'axes' must have each of its input's {} axes once", all.size());
    DenseType moved{given.on, given.channels, {}};
    for (const int64_t axis : axes_) moved.extents.push_back(given.extents[axis]);
    return {moved};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) { frame.give(frame.tensor(0).permute(axes_)); };
  }

 private:
  Dims axes_;
};

class Reshape final : public Op {
 public:
  explicit Reshape(Attributes& attributes) {
    constexpr auto kSizes =
        std::to_array<std::string_view>({"batch", "axis0", "axis1", "axis2", "axis3"});
    for (const Json& factors : attributes.list("shape")) {
      if (!factors.is_array() || extents_.size() == kMaxRank) refuse(attributes.where);
      Extent& extent = extents_.emplace_back();
      for (const Json& factor : factors) {
        if (JsonFields::is_size(factor) && factor.get<int64_t>() <= kMaxNetworkChannels) {
          extent.factor *= factor.get<int64_t>();
          all_.factor *= factor.get<int64_t>();
          if (all_.factor < 1 || all_.factor > kMaxNetworkChannels) refuse(attributes.where);
          continue;
        }
        if (!factor.is_string()) refuse(attributes.where);
        const auto size = std::ranges::find(kSizes, factor.get<std::string>()) - kSizes.begin();
        if ((all_.sizes >> size & 1) != 0) refuse(attributes.where);
        extent.sizes |= 1U << size;
        all_.sizes |= 1U << size;
      }
    }
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const DenseType& given = operands.dense(0);
    const size_t axes = grid_of(operands.type_of(given.on)).size();
    if (all_ != Extent{given.channels, (2U << axes) - 1}) refuse(operands.where());
    return {DenseType{given.on, given.channels, extents_}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& setup) const override {
    return [type = std::get<DenseType>(setup.result)](Frame& frame) {
      frame.give(reshape(frame.lasting_context(), frame.tensor(0), sizes_for(frame, type)));
    };
  }

 private:
  [[noreturn]] static void refuse(std::string_view where) {
    fail(where, "its shape must have its input's channels, the batch and each axis just once");
  }

  std::vector<Extent> extents_;
  Extent all_;
};

const Registration kDense("dense", make_op<ToDense>);
const Registration kPermute("permute", make_op<Permute>);
const Registration kReshape("reshape", make_op<Reshape>);

}  // namespace
}  // namespace skerry::nn
