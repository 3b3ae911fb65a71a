// Sites by a rule, and windows of listed offsets, which need no edge: `derive_sites`, `batch_sites`
// and `listed_pairs`.
#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "skerry/dense/copy.h"

namespace skerry::nn {
namespace {

std::vector<Dims> read_offsets(Attributes& attributes) {
  std::vector<Dims> offsets = attributes.integer_lists("offsets", -kMaxRows);
  if (offsets.empty() || std::ssize(offsets) > kMaxKernelVolume)
    fail(attributes.where, "it must have 1 to {} offsets, got {}", kMaxKernelVolume,
         offsets.size());
  if (std::set(offsets.begin(), offsets.end()).size() < offsets.size())
    fail(attributes.where, "its offsets must be distinct");
  return offsets;
}

/// Returns the number of axes.
size_t check_edgeless(const Operands& operands) {
  const size_t axes = operands.sites(0).axes();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands.sites(i).has_edge()) operands.fail("it needs an input with 'axes' for 'shape'");
    operands.check_axes("its inputs' coordinates", operands.sites(i).shape, axes);
  }
  return axes;
}

Tensor joined_coords(const Frame& frame) {
  const Tensor& first = frame.level(0).side.coords;
  if (frame.size() == 1) return first;
  int64_t count = 0;
  DType dtype = first.dtype();
  for (size_t i = 0; i < frame.size(); ++i) {
    count += frame.level(i).rows;
    dtype = std::max(dtype, frame.level(i).side.coords.dtype());
  }
  const Tensor all = Tensor::empty(frame.context(), {count, first.shape()[1]}, dtype);
  for (size_t i = 0; i < frame.size(); ++i) {
    const Level& part = frame.level(i);
    copy_to(frame.context(), part.side.coords, all.slice(0, {count - part.rows, count}));
    count -= part.rows;
  }
  return all;
}

/// The rule's sites from those of all operands, on a grid of `shape`.
Level derived(const Frame& frame, const SiteRule& rule, const Dims& shape) {
  const Context& context = frame.context();
  const Level& first = frame.level(0);
  const bool has_edge = shape[0] > 0;
  if (frame.capacity() == nullptr) {
    Level level = Level::of({derive_sites(context, joined_coords(frame), rule), shape, {}}, first);
    if (has_edge) {
      level.side.sites = std::make_shared<conv::Sites>(conv::sort_sites(
          frame.where(), context, level.side.coords, conv::Grid::checked(frame.where(), shape),
          first.batch_size - 1, Duplicates::kAllow));
    }
    return level;
  }
  if (rule.lowest_is_relative || rule.highest_is_relative)
    frame.allow_wait("it is cut to the input's extent");
  conv::Box box = first.box;
  for (size_t i = 1; i < frame.size(); ++i) box = box.joined(frame.level(i).box);
  const conv::Derived found = conv::derive(context, joined_coords(frame), box, rule, frame.room());
  Level level = Level::of({found.coords, shape, {}}, first);
  level.box = has_edge ? conv::box_of(shape, first.batch_size) : found.box;
  level.side.sites = std::make_shared<conv::Sites>(
      conv::padded_on(context, conv::Lattice::of(frame.where(), level.box), found.coords));
  return level;
}

class DeriveSites final : public Op {
 public:
  explicit DeriveSites(Attributes& attributes) {
    constexpr auto kRoundings = std::to_array<std::string_view>({"down", "toward_zero", "exact"});
    const auto list = [&](const char* key, int64_t least) {
      return attributes.has(key) ? attributes.integers(key, least) : Dims();
    };
    const auto flag = [&](const char* key) { return attributes.has(key) && attributes.flag(key); };
    rule_ = {.scale = list("scale", 1),
             .cell = list("cell", 1),
             .in_cells = flag("in_cells"),
             .lowest = list("lowest", -kMaxRows),
             .highest = list("highest", -kMaxRows),
             .lowest_is_relative = flag("lowest_is_relative"),
             .highest_is_relative = flag("highest_is_relative")};
    if (attributes.has("offsets")) rule_.offsets = read_offsets(attributes);
    if (attributes.has("rounding"))
      rule_.rounding = static_cast<Rounding>(attributes.choice("rounding", kRoundings));
  }

  Types result_types(const Operands& operands) const override {
    const size_t axes = check_edgeless(operands);
    for (const auto& [key, values] : {std::pair{"scale", &rule_.scale},
                                      {"cell", &rule_.cell},
                                      {"lowest", &rule_.lowest},
                                      {"highest", &rule_.highest}}) {
      if (!values->empty()) operands.check_axes(key, *values, axes);
    }
    for (const Dims& offset : rule_.offsets) operands.check_axes("offsets", offset, axes);
    return {SitesType{Dims(axes)}};
  }

  Reach reach(const ReachQuery& query) const override {
    const int64_t scale = rule_.scale.empty() ? 1 : rule_.scale[query.axis];
    const int64_t cell = rule_.cell.empty() ? 1 : rule_.cell[query.axis];
    const Reach from = query.joined();
    const double unit = from.pitch.value() / static_cast<double>(scale);
    const Span rounding{0, static_cast<double>(cell - 1) * unit};
    Reach own{from.span + -Span::of(rule_.offsets, query.axis, unit) + rounding,
              query.scaled(from.pitch, rule_.in_cells ? cell : 1, scale),
              {},
              rule_.in_cells ? 1 : cell};
    if (!rule_.lowest.empty() || !rule_.highest.empty() || rule_.rounding == Rounding::kTowardZero)
      own.obstacle = fmt::format("the sites '{}' depend on where a scan lies", query.step);
    return own;
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    SiteRule rule = rule_;
    if (rule.scale.empty()) rule.scale = {1};
    if (rule.cell.empty()) rule.cell = {1};
    return [rule](Frame& frame) { frame.give(derived(frame, rule, frame.level(0).shape)); };
  }

 private:
  SiteRule rule_;  // A list is empty if it was left out.
};

class BatchSites final : public Op {
 public:
  explicit BatchSites(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const SitesType& from = operands.sites(0);
    return {SitesType{
        .shape = origin_of(from.shape), .is_batches = true, .has_every_item = !from.input.empty()}};
  }

  Reach reach(const ReachQuery& query) const override {
    Reach own = query.joined();
    own.obstacle = fmt::format("'{}' is a global step", query.step);
    return own;
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) {
      frame.give(derived(frame, {.scale = {0}}, origin_of(frame.level(0).shape)));
    };
  }

 private:
  static Dims origin_of(const Dims& shape) { return Dims(shape.size(), shape[0] > 0 ? 1 : 0); }
};

class ListedPairs final : public Op {
 public:
  explicit ListedPairs(Attributes& attributes)
      : offsets_(read_offsets(attributes)),
        stride_(attributes.has("stride") ? attributes.integers("stride", 1)
                                         : Dims(offsets_[0].size(), 1)) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const size_t axes = check_edgeless(operands);
    for (const Dims& offset : offsets_) operands.check_axes("offsets", offset, axes);
    operands.check_axes("stride", stride_, axes);
    std::string window = fmt::format("listed {}", offsets_.size());
    if (std::ranges::max(stride_) > 1) window += fmt::format(" / {}", fmt::join(stride_, "x"));
    return {PairsType{operands.id(0), operands.id(1), {std::ssize(offsets_)}, window}};
  }

  Reach reach(const ReachQuery& query) const override {
    query.check_stride(query[0].pitch, query[1].pitch, stride_[query.axis]);
    return {.span = {}, .partners = Span::of(offsets_, query.axis, query[0].pitch.value())};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Level& fine = frame.level(0);
      const Level& coarse = frame.level(1);
      const bool is_padded = frame.capacity() != nullptr;
      frame.give(conv::find_pairs(
          frame.context(),
          conv::listed_layer(frame.where(), frame.context(), fine.side.coords, coarse.side.coords,
                             offsets_, stride_, is_padded ? &fine.box : nullptr,
                             is_padded ? &coarse.box : nullptr)));
    };
  }

 private:
  std::vector<Dims> offsets_;
  Dims stride_;
};

const Registration kDeriveSites("derive_sites", make_op<DeriveSites>);
const Registration kBatchSites("batch_sites", make_op<BatchSites>);
const Registration kListedPairs("listed_pairs", make_op<ListedPairs>);

}  // namespace
}  // namespace skerry::nn
