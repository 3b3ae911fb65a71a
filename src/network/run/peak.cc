// One source for both platforms.
#include "simd/peak.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "network/run/peak.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

struct MultiplyAndAdd {
  static constexpr int kChains = 8;

  SKERRY_HOST_DEVICE void operator()(int64_t i, float* results) const {
    float chains[kChains];
    for (int chain = 0; chain < kChains; ++chain) chains[chain] = static_cast<float>(i + chain);
    for (int step = 0; step < steps; ++step) {
      for (float& chain : chains) chain = fmaf(chain, half, half);
    }
    results[i] = 0;
    for (const float chain : chains) results[i] += chain;
  }

  int steps;
  float half;
};

}  // namespace

double measure_peak(const Context& context) {
  if (context.device() == cpu()) {
    std::vector<double> done(get_num_threads());
    Timer timer(cpu().default_stream());
    parallel_for(std::ssize(done), 1, [&](int64_t i, int64_t) { done[i] = simd::run_at_peak(); });
    timer.stop();
    return std::accumulate(done.begin(), done.end(), 0.0) / timer.seconds();
  }
  constexpr int kSteps = 4096;
  const DeviceDescription& gpu = context.device().description();
  Buffer<float> results(context, int64_t{gpu.cores} * gpu.max_threads_per_core);
  Timer timer(context.stream());
  for_range(context.stream(), {results.size(), "peak"}, MultiplyAndAdd{kSteps, 0.5F},
            results.view());
  timer.stop();
  return 2.0 * MultiplyAndAdd::kChains * kSteps * static_cast<double>(results.size()) /
         timer.seconds();
}

}  // namespace skerry::nn
