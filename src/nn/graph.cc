// The shapes of a graph's grids and dense tensors.
#include "nn/graph.h"

#include "base/check.h"
#include "base/math.h"

namespace skerry::nn {

conv::Geometry geometry_of(std::string_view op, const Window& window, const Dims& shape) {
  using conv::Geometry;
  if (window.kind == WindowKind::kSubmanifold)
    return Geometry::submanifold(op, shape, window.kernel, window.dilation);
  if (window.kind == WindowKind::kRegular) {
    return Geometry::regular(op, shape, window.kernel, window.stride, window.padding,
                             window.dilation);
  }
  return Geometry::transposed(op, shape, window.kernel, window.stride, window.padding,
                              window.dilation, window.output_padding);
}

std::vector<Dims> Graph::shapes(std::string_view op, const Dims& input_shape) const {
  if (input_shape.size() != shape.size())
    fail(op, "shape must have {} axes, got {}", shape.size(), input_shape);
  std::vector<Dims> all{has_edge() ? conv::Grid::checked(op, input_shape).shape() : shape};
  for (size_t set = 1; set < site_sets.size(); ++set) {
    const SiteSet& sites = site_sets[set];
    if (sites.rule) {
      all.emplace_back(shape.size(), has_edge() ? 1 : 0);
      continue;
    }
    const std::string where = fmt::format("{}: step '{}'", op, site_names[set]);
    Dims from = all[sites.sources[0]];
    for (const int source : sites.sources) {
      if (all[source] != from) fail(where, "it adds grids of shapes {} and {}", from, all[source]);
    }
    all.push_back(sites.is_union() ? from : geometry_of(where, sites.window, from).out().shape());
  }
  return all;
}

Dims sizes_of(std::string_view op, const std::vector<Extent>& extents,
              std::optional<int64_t> batch_size, const Dims& shape) {
  Dims sizes;
  for (const Extent& extent : extents) {
    Dims factors;
    if ((extent.sizes & 1) != 0) factors.push_back(batch_size.value_or(1));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if ((extent.sizes >> (axis + 1) & 1) != 0) factors.push_back(shape[axis]);
    }
    const auto size = checked_product(factors, extent.factor);
    if (!size) fail<MemoryError>(op, "a dense output would have 2^63 elements or more");
    sizes.push_back((extent.sizes & 1) != 0 && !batch_size ? -1 : *size);
  }
  return sizes;
}

}  // namespace skerry::nn
