#include "nn/levels.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "ops/conv/lattice.h"
#include "skerry/runtime/transfer.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

constexpr std::string_view kNetwork = "Network";

}  // namespace

Levels::Levels(const Context& context, const Graph& graph, const Tensor& coords, const Dims& shape,
               std::optional<int64_t> batch_size, const Capacity* capacity)
    : context_(context), graph_(graph), capacity_(capacity) {
  if (batch_size && *batch_size < 0)
    fail(kNetwork, "batch_size must not be negative, got {}", *batch_size);
  int64_t last_batch = batch_size.value_or(INT64_MAX) - 1;
  for (Dims& own : graph.shapes(kNetwork, shape)) {
    if (graph.has_edge())
      last_batch = std::min(last_batch, conv::Grid::checked(kNetwork, own).last_batch());
    sides_.push_back({{}, std::move(own), {}});
  }
  conv::Side& input = sides_[0];
  input.coords = packed(context, coords);
  if (capacity != nullptr) {
    pad_input(batch_size.value_or(1));
    return;
  }
  conv::Sites sites =
      graph.has_edge()
          ? conv::sort_sites(kNetwork, context, input.coords, conv::Grid::checked(kNetwork, shape),
                             last_batch, Duplicates::kAllow)
          : conv::sort_on(context,
                          conv::Lattice::of(kNetwork, conv::Box::around(context, input.coords)),
                          input.coords);
  order_ = conv::renumber(context, sites);
  if (order_.size() > 0) input.coords = conv::take_coords(context, input.coords, order_);
  batch_size_ = batch_size.value_or(sites.batches);
  input.sites = std::make_shared<conv::Sites>(std::move(sites));
}

void Levels::pad_input(int64_t batches) {
  batch_size_ = batches;
  for (const conv::Side& side : sides_) boxes_.push_back(box_of(side.shape, batches));
  conv::Side& input = sides_[0];
  const conv::Lattice lattice = conv::Lattice::of(kNetwork, boxes_[0]);
  conv::Sites sites = sort_padded(context_, input.coords, lattice, *capacity_);
  order_ = std::exchange(sites.rows, {});
  input.coords = conv::coords_on(context_, lattice, sites, input.coords.dtype());
  input.sites = std::make_shared<conv::Sites>(std::move(sites));
}

void Levels::derive(int set, const SiteRule& rule) {
  const std::vector<int>& sources = graph_.site_sets[set].sources;
  Tensor all = sides_[sources[0]].coords;
  if (sources.size() > 1) {
    int64_t count = 0;
    for (const int source : sources) count += rows(source);
    all = Tensor::empty(context_, {count, all.shape()[1]}, all.dtype());
    for (const int source : sources) {
      copy_elements(context_.stream(), sides_[source].coords,
                    all.slice(0, {count - rows(source), count}));
      count -= rows(source);
    }
  }
  conv::Side& side = sides_[set];
  if (capacity_ != nullptr) {
    conv::Box box = boxes_[sources[0]];
    for (const int source : sources) box = box.joined(boxes_[source]);
    const conv::Derived derived = conv::derive(context_, all, box, rule, capacity_->room(set));
    if (!graph_.has_edge()) boxes_[set] = derived.box;
    side.coords = derived.coords;
    side.sites = std::make_shared<conv::Sites>(
        conv::padded_on(context_, conv::Lattice::of(kNetwork, boxes_[set]), side.coords));
    return;
  }
  side.coords = derive_sites(context_, all, rule);
  if (!graph_.has_edge()) return;
  side.sites = std::make_shared<conv::Sites>(
      conv::sort_sites(kNetwork, context_, side.coords, conv::Grid::checked(kNetwork, side.shape),
                       batch_size_ - 1, Duplicates::kAllow));
}

Tensor Levels::batch_rows(int set, int batches, int32_t for_padding) const {
  if (capacity_ != nullptr) {
    const conv::Lattice lattice = conv::Lattice::of(kNetwork, {1, {}, {batch_size_ - 1}});
    const auto batches_of = [&](int which) {
      return conv::padded_on(context_, lattice,
                             packed(context_, sides_[which].coords.slice(1, {0, 1})));
    };
    return find_padded(context_, batches_of(batches), batches_of(set), for_padding);
  }
  return skerry::find_sites(context_, sides_[batches].coords.slice(1, {0, 1}),
                            sides_[set].coords.slice(1, {0, 1}));
}

void Levels::find_sites(int set) {
  const SiteSet& sites = graph_.site_sets[set];
  if (sites.rule) return derive(set, *sites.rule);
  const conv::Side& first = sides_[sites.sources[0]];
  const conv::Room room = capacity_ != nullptr ? capacity_->room(set) : conv::Room{};
  if (!sites.is_union()) {
    sides_[set] = conv::reached_side(kNetwork, context_,
                                     geometry_of(kNetwork, sites.window, first.shape), first, room);
    return;
  }
  int64_t count = 0;
  for (const int source : sites.sources) count += rows(source);
  if (count >= kMaxRows)
    fail(kNetwork, "a sum has {} sites, but the limit is {}", count, kMaxRows - 1);
  Buffer<uint64_t> keys(context_, count);
  for (const int source : sites.sources) {
    count -= rows(source);
    copy_async(context_.stream(), sides_[source].sites->keys, keys.subview(count, rows(source)));
  }
  sides_[set] = conv::distinct_side(kNetwork, context_, std::move(keys),
                                    conv::Grid::checked(kNetwork, first.shape), first, room);
}

std::shared_ptr<const conv::Plan> Levels::find_pairs(const Rule& rule) const {
  const conv::Side& in = sides_[rule.from];
  if (rule.window.kind == WindowKind::kListed) {
    const auto box = [&](int set) { return boxes_.empty() ? nullptr : &boxes_[set]; };
    return conv::find_pairs(
        context_,
        conv::listed_layer(kNetwork, context_, in.coords, sides_[rule.to].coords,
                           rule.window.offsets, rule.window.stride, box(rule.from), box(rule.to)));
  }
  return conv::find_pairs(context_, {geometry_of(kNetwork, rule.window, in.shape), false,
                                     rule.window.kernel, in, sides_[rule.to]});
}

}  // namespace skerry::nn
