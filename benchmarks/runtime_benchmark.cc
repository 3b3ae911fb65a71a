// What the CPU runtime costs beside the plain alternative. The two take turns within one run, so
// that a change in the machine's speed reaches both; `ratio` is the median of Skerry's time over
// the other's.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <thread>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/for_range.h"
#include "skerry/runtime/parallel.h"

namespace skerry {
namespace {

template <class Work>
[[gnu::noinline]] double nanoseconds_each(int64_t repeats, Work work) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < repeats; ++i) {
    work();
    benchmark::ClobberMemory();
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / repeats;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <class Ours, class Plain>
void compare(benchmark::State& state, int64_t repeats, Ours ours, Plain plain) {
  std::vector<double> our_times;
  std::vector<double> plain_times;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    our_times.push_back(nanoseconds_each(repeats, ours));
    plain_times.push_back(nanoseconds_each(repeats, plain));
    ratios.push_back(our_times.back() / plain_times.back());
  }
  state.counters["skerry_ns"] = median(our_times);
  state.counters["plain_ns"] = median(plain_times);
  state.counters["ratio"] = median(ratios);
}

void pool_against_malloc(benchmark::State& state) {
  // Until a process has had a second thread, the C library's locks skip their atomic instructions.
  std::thread([] {}).join();
  const int64_t bytes = state.range(0);
  const Stream& stream = cpu().default_stream();
  Allocator& pool = cpu().pool();
  compare(
      state, 1000,
      [&] {
        void* data = pool.allocate(bytes, stream);
        benchmark::DoNotOptimize(data);
        pool.deallocate(data, bytes, stream);
      },
      [&] {
        void* data = std::malloc(bytes);
        benchmark::DoNotOptimize(data);
        std::free(data);
      });
}
BENCHMARK(pool_against_malloc)->Arg(64)->Arg(1 << 10)->Arg(16 << 10)->Arg(1 << 20)->Arg(64 << 20);

struct Axpy {
  void operator()(int64_t i, const float* x, float* y) const { y[i] += 0.5F * x[i]; }
};

/// Times `for_range` against `loop(n, x, y)`.
template <class Loop>
void compare_loops(benchmark::State& state, int64_t repeats, Loop loop) {
  const int64_t n = state.range(0);
  const Stream& stream = cpu().default_stream();
  auto x = Buffer<float>::zeros(stream, n);
  auto y = Buffer<float>::zeros(stream, n);
  compare(
      state, repeats,
      [&stream, n, from = x.const_view(), to = y.view()] {
        for_range(stream, n, Axpy{}, from, to);
      },
      [loop, n, from = x.data(), to = y.data()] { loop(n, from, to); });
}

void for_range_against_loop(benchmark::State& state) {
  compare_loops(state, 100, [](int64_t n, const float* x, float* y) {
    for (int64_t i = 0; i < n; ++i) Axpy{}(i, x, y);
  });
}
BENCHMARK(for_range_against_loop)->Arg(64)->Arg(256)->Arg(1024)->Arg(16384);

void for_range_against_openmp(benchmark::State& state) {
  compare_loops(state, 4, [threads = get_num_threads()](int64_t n, const float* x, float* y) {
#pragma omp parallel for num_threads(threads) firstprivate(x, y)
    for (int64_t i = 0; i < n; ++i) Axpy{}(i, x, y);
  });
}
BENCHMARK(for_range_against_openmp)->Arg(1 << 18)->Arg(1 << 21)->Arg(1 << 24)->UseRealTime();

}  // namespace
}  // namespace skerry
