// Squares an array in chunks: one stream uploads the next chunk while another works on this one.
// The same source runs on the CPU and, when nvcc compiles it, on a GPU.
//
//   two_streams --device cuda
//   SKERRY_CHECK=races two_streams --without-wait   # names the two operations that race
//   SKERRY_TRACE=trace.json two_streams             # shows the overlap in Perfetto
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <numeric>
#include <string>

#include "skerry/base/error.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/for_range.h"
#include "skerry/runtime/transfer.h"

namespace sk = skerry;

namespace {

constexpr int64_t kChunks = 8;
constexpr int64_t kChunkSize = 1 << 17;
constexpr int64_t kSize = kChunks * kChunkSize;

struct Square {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint64_t* values) const { values[i] *= values[i]; }
};

/// Returns the number of wrong results.
int64_t square_in_chunks(sk::Device& device, bool wait_for_upload) {
  const sk::Stream upload(device, {.name = "upload"});
  const sk::Stream compute(device, {.name = "compute"});

  // Copies overlap other work only if the host's side is pinned.
  auto input = sk::Buffer<uint64_t>::pinned(device, kSize);
  auto output = sk::Buffer<uint64_t>::pinned(device, kSize);
  std::iota(input.data(), input.data() + kSize, 0);
  sk::Buffer<uint64_t> values(upload, kSize);
  compute.wait(upload);  // The allocation is ordered on its stream too.

  sk::Timer timer(compute);
  for (int64_t begin = 0; begin < kSize; begin += kChunkSize) {
    const auto chunk = values.subview(begin, kChunkSize);
    sk::copy_async(upload, input.subview(begin, kChunkSize), chunk);
    if (wait_for_upload) compute.wait(upload);
    sk::for_range(compute, {kChunkSize, "square"}, Square{}, chunk);
    sk::copy_async(compute, chunk, output.subview(begin, kChunkSize));
  }
  timer.stop();
  device.synchronize();

  int64_t wrong = 0;
  for (uint64_t i = 0; i < kSize; ++i) wrong += output.data()[i] != i * i ? 1 : 0;
  fmt::print("squared {} values on {} in {:.2f} ms: {} wrong\n", kSize, device.name(),
             timer.seconds() * 1e3, wrong);
  return wrong;
}

}  // namespace

int main(int argc, char** argv) {
  std::string device = "cpu";
  bool without_wait = false;
  CLI::App app("Overlaps copies and a kernel on two streams.");
  app.add_option("--device", device, "cpu, cuda or cuda:N")->capture_default_str();
  app.add_flag("--without-wait", without_wait, "Leave out the wait for each upload: a race");
  CLI11_PARSE(app, argc, argv);
  try {
    return square_in_chunks(sk::find_device(device), !without_wait) == 0 ? 0 : 1;
  } catch (const sk::Error& error) {
    fmt::print(stderr, "two_streams: {}\n", error.what());
    return 1;
  }
}
