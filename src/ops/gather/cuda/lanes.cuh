// The lanes of work.h on a GPU: those of a team. cpu/lanes-inl.h says what the members mean.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/cuda/launch.cuh"
#include "ops/gather/cuda/team.cuh"
#include "ops/gather/views.h"

#define SKERRY_LANES_NAMESPACE on_gpu
#define SKERRY_LANES_INLINE __device__ __forceinline__
#define SKERRY_LANES_LAMBDA
#define SKERRY_LANES_UNROLL _Pragma("unroll")

namespace skerry::gather::on_gpu {

template <class T>
class Lanes {
 public:
  using Sum = Wide<T>;
  using Vector = Share<T>;

  static constexpr int kBlock = 1;
  static constexpr int kVectorsPerLine = 1;

  __device__ explicit Lanes(Team team) : team_(team) {}

  SKERRY_LANES_INLINE int64_t step() const { return team_.size * kSize; }
  SKERRY_LANES_INLINE bool leads() const { return team_.rank == 0; }
  SKERRY_LANES_INLINE void sync() const { __syncwarp(team_.mask); }

  static SKERRY_LANES_INLINE Vector all(Sum value) {
    return Vector::with([&](int) { return value; });
  }
  static SKERRY_LANES_INLINE Vector sqrt(Vector x) {
    return Vector::with([&](int e) { return ::sqrt(x.at[e]); });
  }
  static SKERRY_LANES_INLINE Vector mul_add(Vector a, Vector b, Vector c) { return a * b + c; }
  static SKERRY_LANES_INLINE Vector maximum(Vector a, Vector b) {
    return Vector::with(
        [&](int e) { return a.at[e] > b.at[e] || a.at[e] != a.at[e] ? a.at[e] : b.at[e]; });
  }
  static SKERRY_LANES_INLINE Vector if_equal(Vector a, Vector b, Vector yes, Vector no) {
    return Vector::with([&](int e) { return a.at[e] == b.at[e] ? yes.at[e] : no.at[e]; });
  }
  static SKERRY_LANES_INLINE Vector if_positive(Vector x, Vector yes, Vector no) {
    return Vector::with([&](int e) { return x.at[e] > 0 ? yes.at[e] : no.at[e]; });
  }
  static SKERRY_LANES_INLINE Vector rounded(Vector x, DType half) {
    return Vector::with([&](int e) {
      const auto value = static_cast<float>(x.at[e]);
      return half == DType::kFloat16 ? widen(narrow<Float16>(value))
                                     : widen(narrow<BFloat16>(value));
    });
  }

  SKERRY_LANES_INLINE Sum sum(Vector x) const {
    return team_.reduce(own_sum(x), [](Sum a, Sum b) { return a + b; });
  }

  SKERRY_LANES_INLINE void sum_each(const Vector* vectors, Sum* totals) const {
    const Each<Sum> sums = team_.sum(each([&](int i) { return own_sum(vectors[i]); }));
#pragma unroll
    for (int i = 0; i < kAbreast; ++i) totals[i] = sums[i];
  }

  SKERRY_LANES_INLINE Vector keep(Vector x, int64_t count) const {
    return Vector::with([&](int e) { return first() + e < count ? x.at[e] : 0; });
  }

  // Alignment decides how elements move, but not which thread has them, and so changes no bits.

  template <class Element>
  SKERRY_LANES_INLINE Vector load(const Element* from, int64_t count) const {
    constexpr int kStep = kPerAccess<Element>;
    Vector values;
    if (is_packed(from, count)) {
#pragma unroll
      for (int e = 0; e < kSize; e += kStep) {
        const auto pack = Pack<Element, kStep>::load(from + first() + e);
#pragma unroll
        for (int i = 0; i < kStep; ++i) values.at[e + i] = widen(pack.at[i]);
      }
    } else {
#pragma unroll
      for (int e = 0; e < kSize; ++e)
        values.at[e] = first() + e < count ? widen(from[first() + e]) : 0;
    }
    return values;
  }

  template <class Element>
  SKERRY_LANES_INLINE void store(Vector value, Element* to, int64_t count) const {
    constexpr int kStep = kPerAccess<Element>;
    Pack<Element, kStep> packs[kSize / kStep];
#pragma unroll
    for (int e = 0; e < kSize; ++e) packs[e / kStep].at[e % kStep] = narrow<Element>(value.at[e]);
    if (is_packed(to, count)) {
#pragma unroll
      for (int e = 0; e < kSize; e += kStep) packs[e / kStep].store(to + first() + e);
      return;
    }
#pragma unroll
    for (int e = 0; e < kSize; ++e) {
      if (first() + e < count) to[first() + e] = packs[e / kStep].at[e % kStep];
    }
  }

  SKERRY_LANES_INLINE Vector load(Reals from, int64_t count) const {
    if constexpr (std::is_same_v<Sum, float>) {
      if (from.dtype == DType::kFloat16) return load(from.as<Float16>(), count);
      if (from.dtype == DType::kBFloat16) return load(from.as<BFloat16>(), count);
    }
    return load(from.as<Sum>(), count);
  }

  SKERRY_LANES_INLINE void store(Vector value, Reals to, int64_t count) const {
    if constexpr (std::is_same_v<Sum, float>) {
      if (to.dtype == DType::kFloat16) return store(value, to.as<Float16>(), count);
      if (to.dtype == DType::kBFloat16) return store(value, to.as<BFloat16>(), count);
    }
    store(value, to.as<Sum>(), count);
  }

  template <class Element>
  static SKERRY_LANES_INLINE Element* base(Element* address) {
    return address;
  }

  // Other warps hide the latency.
  static SKERRY_LANES_INLINE void prefetch(Reals /*row*/, int64_t /*count*/) {}
  static SKERRY_LANES_INLINE void prefetch_line(const void* /*address*/) {}
  template <int kVectors>
  static SKERRY_LANES_INLINE void prefetch_vectors(const void* /*first*/) {}

 private:
  static constexpr int kSize = Vector::kSize;

  template <class Element>
  static constexpr int kPerAccess = kSize < kPerChunk<Element> ? kSize : kPerChunk<Element>;

  SKERRY_LANES_INLINE int first() const { return team_.rank * kSize; }

  static SKERRY_LANES_INLINE Sum own_sum(Vector x) {
    Sum total = x.at[0];
#pragma unroll
    for (int e = 1; e < kSize; ++e) total += x.at[e];
    return total;
  }

  template <class Element>
  SKERRY_LANES_INLINE bool is_packed(const Element* row, int64_t count) const {
    return first() + kSize <= count &&
           reinterpret_cast<uintptr_t>(row) % (kPerAccess<Element> * sizeof(Element)) == 0;
  }

  Team team_;
};

template <class Job>
struct Items {
  Job job;
  int64_t count;
  int threads;
};

template <class T, class Job>
__global__ void process_items(const __grid_constant__ Items<Job> items) {
  const Team team(items.threads);
  if (team.index() < items.count) process(items.job, team.index(), Lanes<T>(team));
}

template <class T, class Job>
void queue_items(const Context& context, const Work& work, const Job& job) {
  constexpr int kBlockThreads = 128;
  const int threads = team_size(ceil_div(work.width, kPerChunk<T>));
  launch_blocks(context, work.op, process_items<T, Job>,
                {ceil_div(work.items, kBlockThreads / threads), kBlockThreads},
                Items<Job>{job, work.items, threads});
}

}  // namespace skerry::gather::on_gpu
