// The plain meaning of the convolution ops, in float64, with no thought for speed.
#pragma once

#include <cstdint>
#include <vector>

#include "skerry/base/dims.h"

namespace skerry::reference {

/// Row-major.
using Values = std::vector<double>;

/// The batch, then the spatial coordinates.
using Site = Dims;

/// One entry for each spatial axis.
struct Window {
  Dims kernel;
  Dims stride;
  Dims padding;
  Dims dilation;
};

struct Pair {
  int64_t offset;
  int64_t in;
  int64_t out;

  auto operator<=>(const Pair&) const = default;
};

struct Layer {
  std::vector<Site> in;
  std::vector<Site> out;
  Dims in_shape;
  Dims out_shape;
  int64_t offsets = 0;
  bool is_submanifold = false;
  std::vector<Pair> pairs;  ///< Ascending.
};

Layer submanifold(const std::vector<Site>& sites, const Dims& shape, const Dims& kernel,
                  const Dims& dilation);
Layer regular(const std::vector<Site>& sites, const Dims& shape, const Window& window);
Layer transposed(const std::vector<Site>& sites, const Dims& shape, const Window& window,
                 const Dims& output_padding);
Layer between(const std::vector<Site>& in, const std::vector<Site>& out,
              const std::vector<Dims>& offsets, int64_t stride);
Layer inverse(const Layer& layer);

struct Channels {
  int64_t in;
  int64_t out;
};

Values convolve(const Layer& layer, Channels channels, const Values& features,
                const Values& weight);

struct Gradients {
  Values features;
  Values weight;
  Values bias;
};

Gradients convolve_backward(const Layer& layer, Channels channels, const Values& grad_output,
                            const Values& features, const Values& weight);

/// For features without NaNs.
Values max_pool(const Layer& layer, int64_t channels, const Values& features);
Values max_pool_backward(const Layer& layer, int64_t channels, const Values& grad_output,
                         const Values& features);

}  // namespace skerry::reference
