// SECOND's sparse backbone, built layer by layer from a checkpoint: see lidar/backbone_demo.cc.
#include "lidar/demo.h"

int main(int argc, char** argv) {
  return lidar::run_demo({"lidar_backbone", "Runs SECOND's sparse backbone on a LiDAR scan.",
                          /*labels_points=*/false, lidar::run_backbone_demo},
                         argc, argv);
}
