// Runs SECOND's sparse backbone on a scan: voxelise, then a rulebook and a fused convolution for
// each layer. second.h lists the layers, and run_backbone.h runs them.
#include <fmt/format.h>

#include "lidar/birds_eye.h"
#include "lidar/demo.h"
#include "lidar/run_backbone.h"
#include "lidar/second.h"
#include "lidar/write_rows.h"

namespace lidar {
namespace {

skerry::Voxels voxelize_scan(const skerry::Context& context, const Scan& scan,
                             const skerry::VoxelizeOptions& options) {
  // The network takes x, y, z and intensity, so this views the first four columns.
  const skerry::Tensor points =
      skerry::Tensor::from_values(context, scan.values, {scan.size(), scan.columns})
          .slice(1, {.stop = 4});
  return skerry::voxelize(context, points, kVoxelSize, options);
}

double seconds_of(const BackboneResult& result) {
  double seconds = 0;
  for (const auto& report : result.reports)
    seconds += report.rulebook_seconds + report.conv_seconds;
  return seconds;
}

void print_table(const BackboneResult& result) {
  fmt::print("{:<11}{:>12}{:>9}{:>10}{:>13}{:>9}{:>9}\n", "layer", "channels", "sites", "pairs",
             "rulebook ms", "ms", "GFLOP/s");
  double flops = 0;
  for (const LayerReport& report : result.reports) {
    fmt::print("{:<11}{:>5} -> {:>3}{:>9}{:>10}{:>13.2f}{:>9.2f}{:>9.1f}\n", report.name,
               report.in_channels, report.out_channels, report.sites, report.pairs,
               1e3 * report.rulebook_seconds, 1e3 * report.conv_seconds,
               report.flops / report.conv_seconds / 1e9);
    flops += report.flops;
  }
  fmt::print("\ntotal: {:.2f} GFLOP in {:.1f} ms, rulebooks included: {:.1f} GFLOP/s\n",
             flops / 1e9, 1e3 * seconds_of(result), flops / seconds_of(result) / 1e9);
}

}  // namespace

void run_backbone_demo(const DemoOptions& options) {
  const skerry::Context context(skerry::find_device(options.device));
  const skerry::Voxels voxels = voxelize_scan(context, options.load_scan(),
                                              {kBounds, options.max_voxels, options.max_points});
  const std::string summary = options.summary_of(voxels);
  if (voxels.counts.size() == 0) {
    throw std::runtime_error(
        summary + ": none lies within 70 m ahead, 40 m to a side, 3 m below and 1 m above");
  }
  const int64_t channels = voxels.features.shape()[1];
  const auto layers =
      load_backbone(context,
                    options.weights.empty() ? random_weights(channels, /*seed=*/1)
                                            : skerry::Weights::load(options.weights),
                    channels);

  fmt::print("{}\n{}\n\n", summary, options.method_on(context));

  const skerry::nn::SparseTensor input{voxels.features, voxels.coords, kGridShape};
  auto fastest = run_backbone(context, layers, input);
  for (int i = 1; i < options.runs; ++i) {
    auto result = run_backbone(context, layers, input);
    if (seconds_of(result) < seconds_of(fastest)) fastest = std::move(result);
  }
  print_table(fastest);
  if (!options.output.empty())
    write_rows(options.output, fastest.output.coords, fastest.output.features);
  write_birds_eye(options.picture, voxels.coords, fastest.output.coords, fastest.output.features);
  fmt::print("picture: {}\n", options.picture);
}

}  // namespace lidar
