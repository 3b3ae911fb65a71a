#include "runtime/libraries/cpu/few_vectors.h"

#include <algorithm>

#include "base/math.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/libraries/cpu/few_vectors.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::HWY_NAMESPACE::kLanes;
using simd::HWY_NAMESPACE::SumTag;
using simd::HWY_NAMESPACE::SumVector;

/// The steps of one running sum. A longer one would lose accuracy.
constexpr int64_t kRun = 128;

constexpr int kShortRow = 8;

template <class T>
HWY_INLINE SumVector<T> load_first(const T* from, int64_t count) {
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT) return simd::HWY_NAMESPACE::load_wide(from, count);
  return hn::MaskedLoad(hn::FirstN(SumTag<T>(), count), SumTag<T>(), from);
}

/// Four results from `first` on, for `kCount` vectors. Those past `end` repeat the last.
template <class T, int kCount>
void sum_along_rows(const VectorProducts<T>& p, int64_t vector, int64_t first, int64_t end) {
  constexpr int kRows = 4;
  const SumTag<T> d;
  const T* rows[kRows];
  for (int i = 0; i < kRows; ++i) rows[i] = p.matrix + std::min(first + i, end - 1) * p.stride;
  double totals[kCount * kRows] = {};
  for (int64_t k = 0; k < p.depth;) {
    SumVector<T> sums[kCount * kRows];
    SKERRY_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    const auto step = [&](auto load) SKERRY_INLINE_LAMBDA {
      SKERRY_UNROLL
      for (int i = 0; i < kCount * kRows; ++i) {
        const T* const own = p.vectors + (vector + i / kRows) * p.vector_stride;
        sums[i] = hn::MulAdd(load(rows[i % kRows] + k), load(own + k), sums[i]);
      }
    };
    const int64_t stop = std::min(k + kRun * kLanes<T>, p.depth);
    for (; k + kLanes<T> <= stop; k += kLanes<T>)
      step([&](const T* from) SKERRY_INLINE_LAMBDA { return hn::LoadU(d, from); });
    if (k < stop)
      step([&](const T* from) SKERRY_INLINE_LAMBDA { return load_first(from, stop - k); });
    k = stop;
    SKERRY_UNROLL
    for (int i = 0; i < kCount * kRows; ++i) totals[i] += hn::GetLane(hn::SumOfLanes(d, sums[i]));
  }
  for (int i = 0; i < kCount * kRows; ++i) {
    if (first + i % kRows < end)
      p.out[(vector + i / kRows) * p.size + first + i % kRows] = static_cast<T>(totals[i]);
  }
}

/// Rows as short as a point's would leave most lanes idle.
template <class T, int kDepth = kShortRow>
void sum_short_rows(const VectorProducts<T>& p, int64_t begin, int64_t end) {
  if constexpr (kDepth > 1) {
    if (p.depth < kDepth) return sum_short_rows<T, kDepth - 1>(p, begin, end);
  }
  const T* const matrix = p.matrix;
  const int64_t stride = p.stride;
  for (int64_t vector = 0; vector < p.count; ++vector) {
    T factors[kDepth];
    std::copy_n(p.vectors + vector * p.vector_stride, kDepth, factors);
    T* const out = p.out + vector * p.size;
    for (int64_t i = begin; i < end; ++i) {
      T sum = 0;
      SKERRY_UNROLL
      for (int k = 0; k < kDepth; ++k) sum += matrix[i * stride + k] * factors[k];
      out[i] = sum;
    }
  }
}

/// Adds `kSteps` of depth, from `k` on, to `width` sums of each of `kCount` vectors.
template <class T, int kCount, int kSteps>
HWY_INLINE void add_steps(const VectorProducts<T>& p, const T* matrix, const T* vectors, int64_t k,
                          int64_t width, T (&sums)[kCount][kMostResults]) {
  const SumTag<T> d;
  SumVector<T> factors[kCount * kSteps];
  SKERRY_UNROLL
  for (int i = 0; i < kCount * kSteps; ++i)
    factors[i] = hn::Set(d, vectors[i / kSteps * p.vector_stride + k + i % kSteps]);
  const T* const first = matrix + k * p.stride;
  const int64_t stride = p.stride;
  int64_t at = 0;
  const auto add = [&](auto load) SKERRY_INLINE_LAMBDA {
    SKERRY_UNROLL
    for (int v = 0; v < kCount; ++v) {
      auto sum = hn::Zero(d);
      SKERRY_UNROLL
      for (int i = 0; i < kSteps; ++i)
        sum = hn::MulAdd(load(first + i * stride + at), factors[v * kSteps + i], sum);
      hn::Store(hn::Add(hn::Load(d, sums[v] + at), sum), d, sums[v] + at);
    }
  };
  for (; at + kLanes<T> <= width; at += kLanes<T>)
    add([&](const T* from) SKERRY_INLINE_LAMBDA { return hn::LoadU(d, from); });
  if (at < width)
    add([&](const T* from) SKERRY_INLINE_LAMBDA { return load_first(from, width - at); });
}

template <class T, int kCount>
void sum_across_rows(const VectorProducts<T>& p, int64_t vector, int64_t begin, int64_t end) {
  constexpr int kSteps = 8;
  const T* const vectors = p.vectors + vector * p.vector_stride;
  const int64_t width = end - begin;
  HWY_ALIGN T sums[kCount][kMostResults];
  for (int64_t k = 0; k < p.depth;) {
    const bool is_first = k == 0;
    for (auto& own : sums) std::fill_n(own, round_up(width, kLanes<T>), 0);
    const int64_t stop = std::min(k + kRun * kSteps, p.depth);
    for (; k + kSteps <= stop; k += kSteps)
      add_steps<T, kCount, kSteps>(p, p.matrix + begin, vectors, k, width, sums);
    for (; k < stop; ++k) add_steps<T, kCount, 1>(p, p.matrix + begin, vectors, k, width, sums);
    for (int v = 0; v < kCount; ++v) {
      T* const out = p.out + (vector + v) * p.size + begin;
      for (int64_t i = 0; i < width; ++i) out[i] = is_first ? sums[v][i] : out[i] + sums[v][i];
    }
  }
}

template <class T>
void multiply_range(const VectorProducts<T>& p, int64_t begin, int64_t end) {
  if (p.is_along_depth && p.depth <= kShortRow) return sum_short_rows(p, begin, end);
  const int64_t at_once = p.is_along_depth ? 4 : end - begin;
  const auto one = p.is_along_depth ? sum_along_rows<T, 1> : sum_across_rows<T, 1>;
  const auto two = p.is_along_depth ? sum_along_rows<T, 2> : sum_across_rows<T, 2>;
  for (int64_t first = begin; first < end; first += at_once) {
    for (int64_t vector = 0; vector < p.count; vector += 2)
      (vector + 1 < p.count ? two : one)(p, vector, first, end);
  }
}

}  // namespace
}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {

template <class T>
void multiply_vectors(const VectorProducts<T>& products, int64_t begin, int64_t end) {
  SKERRY_SIMD_DISPATCH(multiply_range<T>)(products, begin, end);
}

template void multiply_vectors(const VectorProducts<float>&, int64_t, int64_t);
template void multiply_vectors(const VectorProducts<double>&, int64_t, int64_t);

}  // namespace skerry::dense
#endif
