#include "reference/conv.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>

namespace skerry::reference {
namespace {

/// Sites that meet at an offset.
struct Meeting {
  int64_t offset;
  Site in;
  Site out;
};

int64_t volume_of(const Dims& kernel) {
  int64_t volume = 1;
  for (const int64_t size : kernel) volume *= size;
  return volume;
}

/// Calls `visit(offset, the site under it)` for each offset. `move(axis, coordinate, tap)` gives a
/// coordinate, or nothing.
template <class Move, class Visit>
void slide(const Site& site, const Dims& kernel, const Dims& shape, Move move, Visit visit) {
  for (int64_t offset = 0; offset < volume_of(kernel); ++offset) {
    Site moved = site;
    bool inside = true;
    int64_t rest = offset;
    for (size_t axis = kernel.size(); axis-- > 0 && inside;) {
      const std::optional<__int128_t> to = move(axis, site[axis + 1], rest % kernel[axis]);
      inside = to && *to >= 0 && *to < shape[axis];
      if (inside) moved[axis + 1] = static_cast<int64_t>(*to);
      rest /= kernel[axis];
    }
    if (inside) visit(offset, moved);
  }
}

std::multimap<Site, int64_t> rows_by_site(const std::vector<Site>& sites) {
  std::multimap<Site, int64_t> rows;
  for (int64_t row = 0; row < std::ssize(sites); ++row) rows.emplace(sites[row], row);
  return rows;
}

/// Applies the rule for repeated coordinates. A meeting may be listed more than once.
void pair_rows(Layer& layer, const std::vector<Meeting>& meetings) {
  const auto in_rows = rows_by_site(layer.in);
  const auto out_rows = rows_by_site(layer.out);
  layer.pairs.clear();
  for (const Meeting& meeting : meetings) {
    const auto [first, last] = out_rows.equal_range(meeting.out);
    const bool is_centre = layer.is_submanifold && meeting.offset == layer.offsets / 2;
    for (auto out = first; out != last; ++out) {
      const int64_t in = is_centre ? out->second : in_rows.lower_bound(meeting.in)->second;
      layer.pairs.push_back({meeting.offset, in, out->second});
    }
  }
  std::ranges::sort(layer.pairs);
  layer.pairs.erase(std::ranges::unique(layer.pairs).begin(), layer.pairs.end());
}

/// A layer whose outputs are wherever `move` takes the inputs.
template <class Move>
Layer spread(const std::vector<Site>& sites, const Dims& shape, const Dims& out_shape,
             const Dims& kernel, bool is_submanifold, Move move) {
  Layer layer{sites, sites, shape, out_shape, volume_of(kernel), is_submanifold, {}};
  const std::set<Site> inputs(sites.begin(), sites.end());
  std::set<Site> reached;
  std::vector<Meeting> meetings;
  for (const Site& site : inputs) {
    slide(site, kernel, out_shape, move, [&](int64_t offset, const Site& out) {
      if (is_submanifold && !inputs.contains(out)) return;
      meetings.push_back({offset, site, out});
      reached.insert(out);
    });
  }
  if (!is_submanifold) layer.out.assign(reached.begin(), reached.end());
  pair_rows(layer, meetings);
  return layer;
}

/// The input row of each maximum, or -1.
std::vector<int64_t> winners(const Layer& layer, int64_t channels, const Values& features) {
  std::vector<int64_t> best(layer.out.size() * channels, -1);
  for (const Pair& pair : layer.pairs) {
    for (int64_t c = 0; c < channels; ++c) {
      const auto rank = [&](int64_t row) { return std::tuple(features[row * channels + c], -row); };
      int64_t& row = best[pair.out * channels + c];
      if (row < 0 || rank(pair.in) > rank(row)) row = pair.in;
    }
  }
  return best;
}

}  // namespace

Layer submanifold(const std::vector<Site>& sites, const Dims& shape, const Dims& kernel,
                  const Dims& dilation) {
  return spread(sites, shape, shape, kernel, true, [&](size_t axis, __int128_t in, int64_t tap) {
    return std::optional(in - (tap - kernel[axis] / 2) * dilation[axis]);
  });
}

Layer regular(const std::vector<Site>& sites, const Dims& shape, const Window& window) {
  const Dims& stride = window.stride;
  Dims out_shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t span = window.dilation[axis] * (window.kernel[axis] - 1) + 1;
    out_shape.push_back((shape[axis] - span + 2 * window.padding[axis]) / stride[axis] + 1);
  }
  return spread(
      sites, shape, out_shape, window.kernel, false, [&](size_t axis, __int128_t in, int64_t tap) {
        const __int128_t scaled = in + window.padding[axis] - tap * window.dilation[axis];
        return scaled % stride[axis] == 0 ? std::optional(scaled / stride[axis]) : std::nullopt;
      });
}

Layer transposed(const std::vector<Site>& sites, const Dims& shape, const Window& window,
                 const Dims& output_padding) {
  Dims out_shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    out_shape.push_back((shape[axis] - 1) * window.stride[axis] - 2 * window.padding[axis] +
                        window.dilation[axis] * (window.kernel[axis] - 1) + 1 +
                        output_padding[axis]);
  }
  return spread(sites, shape, out_shape, window.kernel, false,
                [&](size_t axis, __int128_t in, int64_t tap) {
                  return std::optional(in * window.stride[axis] - window.padding[axis] +
                                       tap * window.dilation[axis]);
                });
}

Layer between(const std::vector<Site>& in, const std::vector<Site>& out,
              const std::vector<Dims>& offsets, int64_t stride) {
  Layer layer{in, out, {}, {}, std::ssize(offsets), false, {}};
  for (int64_t offset = 0; offset < layer.offsets; ++offset) {
    for (int64_t row = 0; row < std::ssize(out); ++row) {
      Site site = out[row];
      for (size_t axis = 1; axis < site.size(); ++axis)
        site[axis] = site[axis] * stride + offsets[offset][axis - 1];
      const auto found = std::ranges::find(in, site);
      if (found != in.end()) layer.pairs.push_back({offset, found - in.begin(), row});
    }
  }
  std::ranges::sort(layer.pairs);
  return layer;
}

Layer inverse(const Layer& layer) {
  Layer result{
      layer.out, layer.in, layer.out_shape, layer.in_shape, layer.offsets, layer.is_submanifold,
      {}};
  std::vector<Meeting> meetings;
  meetings.reserve(layer.pairs.size());
  for (const Pair& pair : layer.pairs)
    meetings.push_back({pair.offset, layer.out[pair.out], layer.in[pair.in]});
  pair_rows(result, meetings);
  return result;
}

Values convolve(const Layer& layer, Channels channels, const Values& features,
                const Values& weight) {
  Values out(layer.out.size() * channels.out);
  for (const Pair& pair : layer.pairs) {
    for (int64_t i = 0; i < channels.in; ++i) {
      const double feature = features[pair.in * channels.in + i];
      const double* row = weight.data() + (pair.offset * channels.in + i) * channels.out;
      for (int64_t o = 0; o < channels.out; ++o)
        out[pair.out * channels.out + o] += feature * row[o];
    }
  }
  return out;
}

Gradients convolve_backward(const Layer& layer, Channels channels, const Values& grad_output,
                            const Values& features, const Values& weight) {
  Gradients grads{Values(features.size()), Values(weight.size()), Values(channels.out)};
  for (const Pair& pair : layer.pairs) {
    for (int64_t i = 0; i < channels.in; ++i) {
      for (int64_t o = 0; o < channels.out; ++o) {
        const int64_t w = (pair.offset * channels.in + i) * channels.out + o;
        const double grad = grad_output[pair.out * channels.out + o];
        grads.features[pair.in * channels.in + i] += grad * weight[w];
        grads.weight[w] += grad * features[pair.in * channels.in + i];
      }
    }
  }
  for (size_t i = 0; i < grad_output.size(); ++i) grads.bias[i % channels.out] += grad_output[i];
  return grads;
}

Values max_pool(const Layer& layer, int64_t channels, const Values& features) {
  const std::vector<int64_t> rows = winners(layer, channels, features);
  Values out(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] >= 0) out[i] = features[rows[i] * channels + i % channels];
  }
  return out;
}

Values max_pool_backward(const Layer& layer, int64_t channels, const Values& grad_output,
                         const Values& features) {
  const std::vector<int64_t> rows = winners(layer, channels, features);
  Values grad(features.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] >= 0) grad[rows[i] * channels + i % channels] += grad_output[i];
  }
  return grad;
}

}  // namespace skerry::reference
