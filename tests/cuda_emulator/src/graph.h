// Work that was captured, and not queued.
#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "emulator/runtime_types.h"
#include "order.h"

namespace skerry::emulator {

struct Graph {
  // Kernels, copies and fills, in the order in which they were issued. That is one of the orders
  // that a real graph allows.
  std::vector<std::function<void(const Moment&)>> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  cudaGraph_t handle;
  std::shared_ptr<Graph> graph;
  StreamId origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool is_void = false;
};

}  // namespace skerry::emulator
