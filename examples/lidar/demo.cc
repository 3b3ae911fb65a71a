#include "lidar/demo.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <exception>

namespace lidar {

Scan DemoOptions::load_scan() const {
  return scan.empty() ? simulated_street() : read_scan(scan, columns);
}

std::string DemoOptions::summary_of(const skerry::Voxels& voxels) const {
  return fmt::format("{}: {} points ({} not finite, {} out of range) in {} voxels",
                     scan.empty() ? "simulated street" : scan, voxels.point_to_voxel.size(),
                     voxels.num_not_finite, voxels.num_out_of_range, voxels.counts.size());
}

std::string DemoOptions::method_on(const skerry::Context& context) const {
  std::string text = context.device().description().name;
  if (context.device() == skerry::cpu())
    text += fmt::format(", {}, {} threads", skerry::get_simd_target(), skerry::get_num_threads());
  return fmt::format("{}; the fastest of {} runs", text, runs);
}

int run_demo(const Demo& demo, int argc, char** argv) {
  DemoOptions options;
  CLI::App app(demo.description);
  app.add_option("scan", options.scan,
                 "A KITTI .bin or nuScenes .pcd.bin; without one, a simulated street");
  app.add_option("--columns", options.columns, "float32 values per point, for other files")
      ->check(CLI::Range(3, 1024));
  app.add_option("--weights", options.weights,
                 "SECOND's weights, with OpenPCDet's names; without a file they are seeded");
  app.add_option("--output", options.output,
                 "Where SECOND's result goes, as float32 rows of z, y, x and 128 features");
  app.add_option("--max-points", options.max_points,
                 "The most points in a voxel of SECOND's; OpenPCDet keeps 5");
  app.add_option("--max-voxels", options.max_voxels,
                 "The most voxels for SECOND; OpenPCDet keeps 40000");
  app.add_option("--device", options.device, "cpu, or cuda in a CUDA build")->capture_default_str();
  app.add_option("--picture", options.picture, "Where the bird's-eye PNG goes")
      ->capture_default_str();
  app.add_option("--runs", options.runs, "How often to run it")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  if (demo.labels_points) {
    app.add_option("--labels", options.labels, "Where a byte for each point's class goes");
    app.add_option("--model", options.model,
                   "A Network with scan settings, in place of the demo's");
    app.add_option("--precision", options.precision, "int8 is calibrated on the scan itself")
        ->check(CLI::IsMember({"float32", "bfloat16", "float16", "int8"}));
    app.add_flag("--profile", options.profile, "Print each step's time too");
  }
  CLI11_PARSE(app, argc, argv);
  try {
    demo.run(options);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", demo.name, error.what());
    return 1;
  }
  return 0;
}

}  // namespace lidar
