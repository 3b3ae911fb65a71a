// How far a graph sees, and by what shifts its sites move as one.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "nn/graph.h"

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
    if (sites.rule && !sites.is_batches()) {
      pitch.per *= sites.rule->scale[axis];
      if (sites.rule->in_cells) pitch.cells *= sites.rule->cell[axis];
    } else if (!sites.is_union()) {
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

/// What is added along `axis`, at least and at most.
Span range_of(const std::vector<Dims>& offsets, int axis) {
  Span range;
  for (const Dims& offset : offsets)
    range.include({static_cast<double>(offset[axis]), static_cast<double>(offset[axis])});
  return range;
}

Span through_listed(Span span, const Window& window, int axis, double from, double to) {
  const Span range = range_of(window.offsets, axis);
  if (window.kind == WindowKind::kListed)
    return {span.low + range.low * from, span.high + range.high * from};
  return {span.low - range.high * to, span.high - range.low * to};
}

Span through_rule(Span span, const SiteRule& rule, int axis, double from) {
  const Span range = range_of(rule.offsets, axis);
  const double unit = from / static_cast<double>(std::max<int64_t>(rule.scale[axis], 1));
  const auto slack = static_cast<double>(rule.cell[axis] - 1);
  return {span.low - range.high * unit, span.high + (slack - range.low) * unit};
}

int64_t reach_along(const Graph& graph, int axis) {
  constexpr std::string_view kOp = "Network.reach";
  const std::vector<Pitch> pitches = pitches_along(kOp, graph, axis);
  const auto across = [&](const Span& span, const Window& window, int from, int to) {
    if (window.kind >= WindowKind::kListed) {
      const bool is_forward = window.kind == WindowKind::kListed;
      const double fine = pitches[is_forward ? from : to].value();
      const double coarse = pitches[is_forward ? to : from].value();
      if (std::abs(fine * static_cast<double>(window.stride[axis]) / coarse - 1) > 1e-12)
        fail(kOp,
             "a window's stride is not that between its sites, so it depends on where a scan lies");
      return through_listed(span, window, axis, pitches[from].value(), pitches[to].value());
    }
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
      const Span& own = existence[source];
      existence[set].include(sites.rule
                                 ? through_rule(own, *sites.rule, axis, pitches[source].value())
                             : sites.is_union() ? own
                                                : across(own, sites.window, source, set));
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

void check_local(const Graph& graph) {
  constexpr std::string_view kOp = "Network.reach";
  for (size_t set = 0; set < graph.site_sets.size(); ++set) {
    const std::optional<SiteRule>& rule = graph.site_sets[set].rule;
    if (graph.site_sets[set].is_batches())
      fail(kOp, "'{}' is a global step, so the network cannot be tiled", graph.site_names[set]);
    if (rule && (!rule->lowest.empty() || !rule->highest.empty() ||
                 rule->rounding == Rounding::kTowardZero)) {
      fail(kOp, "the sites '{}' depend on where a scan lies, so the network cannot be tiled",
           graph.site_names[set]);
    }
  }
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
    const std::vector<Pitch> pitches = pitches_along(kOp, graph, axis);
    for (size_t set = 0; set < pitches.size(); ++set) {
      const std::optional<SiteRule>& rule = graph.site_sets[set].rule;
      const int64_t period = pitches[set].cells * (rule && !rule->in_cells ? rule->cell[axis] : 1);
      if (period <= kMaxRows) strides[axis] = std::lcm(strides[axis], period);
      if (std::max(period, strides[axis]) > kMaxRows)
        fail(kOp, "the total stride is over {}", kMaxRows);
    }
  }
  return strides;
}

}  // namespace skerry::nn
