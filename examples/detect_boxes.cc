// Prints the boxes that a detector finds in a scan: detect_boxes second.safetensors scan.bin
#include <cstdio>
#include <exception>

#include "lidar/scan.h"
#include "skerry/network.h"

namespace {

void print_boxes(const char* model, const char* scan_file) {
  const skerry::Context context(skerry::cpu());
  const skerry::Network network = skerry::Network::load(context, model);
  const lidar::Scan scan = lidar::read_scan(scan_file, std::nullopt);
  const skerry::Tensor points =
      skerry::Tensor::from_values(context, scan.values, {scan.size(), scan.columns});

  const skerry::Detections found = network.detect(context, points);

  const auto boxes = found.boxes.to_vector<float>();
  const auto scores = found.scores.to_vector<float>();
  const auto labels = found.labels.to_vector<int64_t>();
  std::puts("label score x y z length width height heading");
  for (int64_t i = 0; i < found.size(); ++i) {
    const float* box = &boxes[i * found.boxes.shape()[1]];
    std::printf("%d %.3f", static_cast<int>(labels[i]), scores[i]);
    for (int column = 0; column < 7; ++column) std::printf(" %.3f", box[column]);
    std::puts("");
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: detect_boxes MODEL SCAN.bin\n", stderr);
    return 2;
  }
  try {
    print_boxes(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "detect_boxes: %s\n", error.what());
    return 1;
  }
  return 0;
}
