// The backbone's loop, with a timer on each rulebook and each convolution.
#pragma once

#include <string>
#include <vector>

#include "lidar/second.h"
#include "skerry/nn.h"
#include "skerry/runtime/stream.h"

namespace lidar {

struct LayerReport {
  std::string name;
  int64_t in_channels;
  int64_t out_channels;
  int64_t sites;
  int64_t pairs;
  double flops;
  double rulebook_seconds;
  double conv_seconds;
};

struct BackboneResult {
  skerry::nn::SparseTensor output;
  std::vector<LayerReport> reports = {};
};

/// Without the timers, the loop's body is `x = layer(context, x)`.
inline BackboneResult run_backbone(const skerry::Context& context,
                                   const std::vector<skerry::nn::SparseConv>& layers,
                                   skerry::nn::SparseTensor x) {
  std::vector<LayerReport> reports;
  for (const skerry::nn::SparseConv& layer : layers) {
    const skerry::nn::SparseConvSpec& spec = layer.spec();
    skerry::Timer planning(context.stream());
    const skerry::Rulebook book = layer.rulebook(context, x);
    x.rulebooks = {{spec.key, book}};  // No later layer returns to earlier sites.
    planning.stop();

    skerry::Timer convolving(context.stream());
    x = layer(context, x);
    convolving.stop();

    reports.push_back({kBlocks[reports.size()].name, spec.in_channels, spec.out_channels,
                       book.num_outputs(), book.num_pairs(),
                       2.0 * book.num_pairs() * spec.in_channels * spec.out_channels,
                       planning.seconds(), convolving.seconds()});
  }
  return {x, reports};
}

}  // namespace lidar
