// What follows from a graph's windows: the shapes of its grids, and how far it sees.
#include "nn/graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/math.h"

namespace skerry::nn {
namespace {

/// The input cells per cell of a set of sites along one axis, in lowest terms.
struct Pitch {
  bool operator==(const Pitch&) const = default;
  double value() const { return static_cast<double>(cells) / static_cast<double>(per); }

  int64_t cells = 1;
  int64_t per = 1;
};

std::vector<Pitch> pitches_along(std::string_view op, const Graph& graph, int axis) {
  std::vector<Pitch> pitches(graph.site_sets.size());
  for (size_t set = 1; set < pitches.size(); ++set) {
    const SiteSet& sites = graph.site_sets[set];
    Pitch pitch = pitches[sites.sources[0]];
    for (const int source : sites.sources) {
      if (pitches[source] != pitch)
        fail(op, "the network adds grids of different strides, so it depends on where a scan lies");
    }
    if (!sites.is_union()) {
      (sites.window.kind == WindowKind::kRegular ? pitch.cells : pitch.per) *=
          sites.window.stride[axis];
    }
    const int64_t common = std::gcd(pitch.cells, pitch.per);
    pitches[set] = {pitch.cells / common, pitch.per / common};
    if (std::max(pitches[set].cells, pitches[set].per) > kMaxRows)
      fail(op, "the network's strides multiply to more than {}", kMaxRows);
  }
  return pitches;
}

/// The input cells on which a row depends, relative to its own cell times its pitch.
struct Span {
  void include(const Span& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }

  double low = 0;
  double high = 0;
};

/// `span` is that of the window's inputs, and the pitches are those of its two sides.
Span through(Span span, const Window& window, int axis, double from, double to, bool is_upward) {
  const auto before = static_cast<double>(window.padding[axis]);
  const auto length = static_cast<double>((window.kernel[axis] - 1) * window.dilation[axis]);
  if (window.kind == WindowKind::kSubmanifold)
    return {span.low - length / 2 * from, span.high + length / 2 * from};
  if (is_upward) return {span.low + (before - length) * to, span.high + before * to};
  return {span.low - before * from, span.high + (length - before) * from};
}

int64_t reach_along(const Graph& graph, int axis) {
  constexpr std::string_view kOp = "Network.reach";
  const std::vector<Pitch> pitches = pitches_along(kOp, graph, axis);
  const auto across = [&](const Span& span, const Window& window, int from, int to) {
    const bool is_upward = window.kind == WindowKind::kInverse
                               ? graph.site_sets[from].window.kind == WindowKind::kRegular
                               : window.kind == WindowKind::kTransposed;
    return through(span, window, axis, pitches[from].value(), pitches[to].value(), is_upward);
  };
  // Whether a site exists depends on the input too.
  std::vector<Span> existence(pitches.size());
  for (int set = 1; set < std::ssize(existence); ++set) {
    const SiteSet& sites = graph.site_sets[set];
    for (const int source : sites.sources) {
      existence[set].include(sites.is_union()
                                 ? existence[source]
                                 : across(existence[source], sites.window, source, set));
    }
  }
  std::vector<Span> spans;
  for (const Step& step : graph.steps) {
    Span span = existence[step.sites];
    for (const int input : step.inputs) {
      span.include(step.window.kernel.empty()
                       ? spans[input]
                       : across(spans[input], step.window, graph.steps[input].sites, step.sites));
    }
    spans.push_back(span);
  }
  Span all;
  for (const GraphOutput& output : graph.outputs) all.include(spans[output.step]);
  const double reach = std::ceil(std::max(-all.low, all.high));
  if (reach > kMaxRows) fail(kOp, "the network sees further than {} cells", kMaxRows);
  return static_cast<int64_t>(reach);
}

}  // namespace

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
  std::vector<Dims> all{conv::Grid::checked(op, input_shape).shape()};
  for (const Step& step : steps) {
    if (step.sites < std::ssize(all)) continue;
    const SiteSet& sites = site_sets[step.sites];
    const std::string where = fmt::format("{}: step '{}'", op, step.name);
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

Dims reach_of(const Graph& graph) {
  Dims reach;
  for (int axis = 0; axis < std::ssize(graph.shape); ++axis)
    reach.push_back(reach_along(graph, axis));
  return reach;
}

Dims stride_of(const Graph& graph) {
  constexpr std::string_view kOp = "Network.stride";
  Dims strides(graph.shape.size(), 1);
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    for (const Pitch& pitch : pitches_along(kOp, graph, axis)) {
      strides[axis] = std::lcm(strides[axis], pitch.cells);
      if (strides[axis] > kMaxRows) fail(kOp, "the total stride is over {}", kMaxRows);
    }
  }
  return strides;
}

}  // namespace skerry::nn
