// A task takes a block of c. It packs a block of b into strips that stay in the L2 cache, and a few
// rows of a, which stay in L1, then meet each strip in turn.
#include "runtime/libraries/cpu/product.h"

#include <algorithm>
#include <complex>

#include "base/math.h"
#include "simd/targets.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"
#include "tensor/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/libraries/cpu/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace tiles = simd::HWY_NAMESPACE;

template <class T>
HWY_INLINE T times(T a, T b) {
  return a * b;
}

/// As BLAS does it, without the standard operator's test for NaN.
template <class T>
HWY_INLINE std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

template <class T, int64_t kDepth>
void multiply_tiny(const MatrixProduct<T>& given, int64_t first, int64_t last, T* room) {
  if constexpr (kDepth > 1) {
    if (given.k < kDepth) return multiply_tiny<T, kDepth - 1>(given, first, last, room);
  }
  const MatrixProduct<T> p = given;
  for (int64_t item = first; item < last; ++item) {
    const T* a = p.a.data + item * p.a.batch_stride;
    const T* b = p.b.data + item * p.b.batch_stride;
    T* c = p.c + item * p.m * p.c_row_stride;
#pragma GCC unroll 1
    for (int64_t j = 0; j < p.n; ++j) {
      T column[kDepth];
      for (int64_t k = 0; k < kDepth; ++k)
        column[k] = b[k * p.b.row_stride + j * p.b.column_stride];
      for (int64_t i = 0; i < kTinySide && i < p.m; ++i) {
        T sum = 0;
        for (int64_t k = 0; k < kDepth; ++k)
          sum += times(a[i * p.a.row_stride + k * p.a.column_stride], column[k]);
        c[i * p.c_row_stride + j] = sum;
      }
    }
  }
}

/// One step of depth for one block of c.
template <class T>
class BlockStep {
 public:
  /// Multiplies the items from `first` up to `last`, whose matrices are one block each.
  static void multiply(const MatrixProduct<T>& p, int64_t first, int64_t last, T* room) {
    for (int64_t item = first; item < last; ++item) {
      for (int64_t done = 0; done < p.k; done += kProductDepth) {
        const BlockStep step(p, item, done, room);
        step.pack_b();
        tiles::cover_rows<BlockStep, tiles::kMostVectors>(0, p.m, step);
      }
    }
  }

  template <int kRows, int kVectors>
  static HWY_NOINLINE void run(int64_t row, const BlockStep& step) {
    const T* a[kRows];
    SKERRY_UNROLL
    for (int i = 0; i < kRows; ++i) a[i] = step.a_ + (row + i) * step.p_.a.row_stride;
    if (step.p_.a.column_stride == 1) return step.multiply_rows(a, row, 1);
    T packed[kProductDepth * kRows];  // Of a transposed a, whose steps would each miss the cache.
    for (int64_t k = 0; k < step.depth_; ++k) {
      const T* column = a[0] + k * step.p_.a.column_stride;
      __builtin_prefetch(column + 2 * kRows);
      std::copy_n(column, kRows, packed + k * kRows);
    }
    SKERRY_UNROLL
    for (int i = 0; i < kRows; ++i) a[i] = packed + i;
    step.multiply_rows(a, row, kRows);
  }

 private:
  static constexpr int64_t kLanes = tiles::kLanes<T>;
  static constexpr int64_t kStrip = tiles::kMostVectors * kLanes;
  static_assert(kStrip % 2 == 0 && kProductDepth % 2 == 0, "no complex number may be cut in two");

  BlockStep(const MatrixProduct<T>& p, int64_t item, int64_t done, T* room)
      : p_(p),
        depth_(std::min(kProductDepth, p.k - done)),
        is_first_(done == 0),
        a_(p.a.data + item * p.a.batch_stride + done * p.a.column_stride),
        b_(p.b.data + item * p.b.batch_stride + done * p.b.row_stride),
        c_(p.c + item * p.m * p.c_row_stride),
        strips_(room) {}

  /// A strip is [depth, width]. The last may be narrower, and is padded to whole vectors.
  HWY_INLINE void pack_b() const {
    const hn::ScalableTag<T> d;
    for (int64_t left = 0; left < p_.n; left += kStrip) {
      const int64_t columns = std::min(kStrip, p_.n - left);
      const int64_t width = round_up(columns, kLanes);
      const T* from = b_ + left * p_.b.column_stride;
      T* to = strips_ + left * depth_;
      if (p_.expands_b) {
        expand_strip(from, columns, to, width);
        continue;
      }
      if (p_.b.column_stride != 1) {
        transpose_strip(from, columns, to, width);
        continue;
      }
      for (int64_t k = 0; k < depth_; ++k, from += p_.b.row_stride, to += width) {
        int64_t j = 0;
#pragma GCC unroll 1
        for (; j + kLanes <= columns; j += kLanes) hn::Store(hn::LoadU(d, from + j), d, to + j);
        if (j < columns) copy_padded(from + j, columns - j, to + j);
      }
    }
  }

  static HWY_INLINE void copy_padded(const T* from, int64_t count, T* to) {
    const hn::ScalableTag<T> d;
    if constexpr (HWY_MEM_OPS_MIGHT_FAULT) {
      SKERRY_UNROLL
      for (int64_t i = 0; i < kLanes; ++i) to[i] = i < count ? from[i] : 0;
    } else {
      hn::Store(hn::MaskedLoad(hn::FirstN(d, count), d, from), d, to);
    }
  }

  HWY_NOINLINE void transpose_strip(const T* from, int64_t columns, T* to, int64_t width) const {
    constexpr int64_t kBytes = sizeof(T);
    if (columns < width) std::fill_n(to, depth_ * width, 0);
    auto* source = reinterpret_cast<std::byte*>(const_cast<T*>(from));
    detail::move_patch(kBytes, {source, p_.b.column_stride * kBytes, p_.b.row_stride * kBytes},
                       {reinterpret_cast<std::byte*>(to), kBytes, width * kBytes},
                       {columns, depth_});
  }

  HWY_NOINLINE void expand_strip(const T* from, int64_t columns, T* to, int64_t width) const {
    if (columns < width) std::fill_n(to, depth_ * width, 0);
    const int64_t step = p_.b.column_stride;
    for (int64_t k = 0; k < depth_; k += 2, from += 2 * p_.b.row_stride, to += 2 * width) {
      int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
      const hn::ScalableTag<T> d;
      for (; step == 1 && j + kLanes <= columns; j += kLanes) {
        const auto pairs = hn::LoadU(d, from + j);
        const auto swapped = hn::Reverse2(d, pairs);
        hn::Store(pairs, d, to + j);
        hn::Store(hn::OddEven(swapped, hn::Neg(swapped)), d, to + width + j);
      }
#endif
      for (; j < columns; j += 2) {
        const T pair[2] = {from[j * step], from[j * step + 1]};
        const T turned[2] = {-pair[1], pair[0]};
        std::copy_n(pair, 2, to + j);
        std::copy_n(turned, 2, to + width + j);
      }
    }
  }

  template <int kRows>
  HWY_INLINE void multiply_rows(const T* const (&a)[kRows], int64_t row, int64_t a_step) const {
    for (int64_t left = 0; left < p_.n; left += kStrip)
      multiply_strip<kRows, tiles::kMostVectors>(a, a_step, row, left);
  }

  template <int kRows, int kVectors>
  HWY_INLINE void multiply_strip(const T* const (&a)[kRows], int64_t a_step, int64_t row,
                                 int64_t left) const {
    if constexpr (kVectors > 1) {
      if (p_.n - left <= (kVectors - 1) * kLanes)
        return multiply_strip<kRows, kVectors - 1>(a, a_step, row, left);
    }
    tiles::RegisterTile<T, kRows, kVectors> tile;
    const T* b = strips_ + left * depth_;
    const int64_t c_stride = p_.c_row_stride;
    T* c = c_ + row * c_stride + left;
    SKERRY_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      __builtin_prefetch(c + i / kVectors * c_stride + i % kVectors * kLanes);
    for (int64_t index = 0; index < depth_ * a_step; index += a_step, b += kVectors * kLanes)
      tile.step(a, index, b);
    const int64_t rest = std::min(kLanes, p_.n - left - (kVectors - 1) * kLanes);
    const bool adds = !is_first_ || p_.subtracts;
    const T sign = p_.subtracts ? -1 : 1;
    SKERRY_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      put(tile.sums[i], i % kVectors + 1 < kVectors ? kLanes : rest, adds, sign,
          c + i / kVectors * c_stride + i % kVectors * kLanes);
    }
  }

  static HWY_INLINE void put(tiles::SumVector<T> sums, int64_t count, bool adds, T sign, T* to) {
    const hn::ScalableTag<T> d;
    const auto signs = hn::Set(d, sign);
    if (count == kLanes)
      return hn::StoreU(adds ? hn::MulAdd(sums, signs, hn::LoadU(d, to)) : sums, d, to);
    if constexpr (HWY_MEM_OPS_MIGHT_FAULT) {
      T lanes[kLanes];
      hn::StoreU(sums, d, lanes);
#pragma GCC unroll 1
      for (int64_t i = 0; i < count; ++i) to[i] = adds ? sign * lanes[i] + to[i] : lanes[i];
    } else {
      const auto some = hn::FirstN(d, count);
      hn::BlendedStore(adds ? hn::MulAdd(sums, signs, hn::MaskedLoad(some, d, to)) : sums, some, d,
                       to);
    }
  }

  const MatrixProduct<T>& p_;
  int64_t depth_;
  bool is_first_;
  const T* a_;
  const T* b_;
  T* c_;
  T* strips_;
};

template <class T>
auto* product_kernel(const MatrixProduct<T>& p) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!is_tiny(p)) return &BlockStep<T>::multiply;
  }
  return &multiply_tiny<T, kTinySide>;
}

}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {
namespace {

/// A packed block of b is then 256 KB.
constexpr int64_t kBlockRowBytes = kProductRoomBytes / kProductDepth;

/// So many rows pay for packing b. Blocks have a multiple of the other, which whole tiles cover.
constexpr int64_t kBlockRows = 768;
constexpr int64_t kRowMultiple = 24;

/// The multiply-adds that pay for waking a thread, and those that setting up a block is worth.
constexpr double kTaskWork = 1 << 18;
constexpr double kSetUpWork = 1 << 10;

/// How each item's result is cut: evenly, and into enough blocks for the threads.
struct Blocks {
  template <class T>
  Blocks(const MatrixProduct<T>& p, int threads)
      : across(ceil_div(p.n, kBlockRowBytes / sizeof(T))),
        columns(std::min(p.n, round_up(ceil_div(p.n, across), simd::kStrip<T>))),
        padded_columns(round_up(columns, simd::kLine<T>)) {
    const double row_work = static_cast<double>(padded_columns) * p.k;
    const int64_t down = round_up(ceil_div(p.m, kBlockRows), ceil_div(threads, p.count * across));
    const auto fewest_rows = static_cast<int64_t>(kTaskWork / row_work);
    rows = std::min(p.m, round_up(std::max(ceil_div(p.m, down), fewest_rows), kRowMultiple));
    count = across * ceil_div(p.m, rows);
    grain = static_cast<int64_t>(1 + kTaskWork / (rows * row_work + kSetUpWork));
  }

  int64_t across;
  int64_t columns;
  int64_t padded_columns;
  int64_t rows;
  int64_t count;
  int64_t grain;
};

template <class T>
MatrixProduct<T> real_form(const MatrixProduct<std::complex<T>>& p) {
  const auto parts = [](const std::complex<T>* data) { return reinterpret_cast<const T*>(data); };
  return {.count = p.count,
          .m = p.m,
          .n = 2 * p.n,
          .k = 2 * p.k,
          .a = {parts(p.a.data), 2 * p.a.batch_stride, 2 * p.a.row_stride, 1},
          .b = {parts(p.b.data), 2 * p.b.batch_stride, p.b.row_stride, p.b.column_stride},
          .c = reinterpret_cast<T*>(p.c),
          .c_row_stride = 2 * p.c_row_stride,
          .expands_b = true,
          .subtracts = p.subtracts};
}

}  // namespace

template <class T>
void multiply_here(const MatrixProduct<T>& product, void* room) {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kColumns = kBlockRowBytes / sizeof(T);
    auto* multiply = SKERRY_SIMD_DISPATCH(product_kernel<T>)(product);
    for (int64_t left = 0; left < product.n; left += kColumns)
      multiply(product.block(0, 0, product.m, left, kColumns), 0, 1, static_cast<T*>(room));
  } else {
    multiply_here(real_form(product), room);
  }
}

template <class T>
void queue_product(const Context& context, const MatrixProduct<T>& product) {
  if constexpr (!std::is_floating_point_v<T>) {
    if (!is_tiny(product)) return queue_product(context, real_form(product));
  }
  const int threads = get_num_threads();
  const Blocks blocks(product, threads);
  const int64_t tasks = product.count * blocks.count;
  const auto workers = static_cast<int>(std::min<int64_t>(threads, ceil_div(tasks, blocks.grain)));
  const int64_t room_size = std::min(product.k, kProductDepth) * blocks.padded_columns;
  Buffer<T> scratch(context, workers * room_size);
  auto* multiply = SKERRY_SIMD_DISPATCH(product_kernel<T>)(product);
  detail::enqueue(context.stream(), [=, rooms = scratch.data()] {
    parallel_for(tasks, blocks.grain, workers, [&](int64_t begin, int64_t end, int worker) {
      T* room = rooms + worker * room_size;
      if (blocks.count == 1) return multiply(product, begin, end, room);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t top = task % blocks.count / blocks.across * blocks.rows;
        const int64_t left = task % blocks.across * blocks.columns;
        multiply(product.block(task / blocks.count, top, blocks.rows, left, blocks.columns), 0, 1,
                 room);
      }
    });
  });
}

template void queue_product(const Context&, const MatrixProduct<float>&);
template void queue_product(const Context&, const MatrixProduct<double>&);
template void queue_product(const Context&, const MatrixProduct<std::complex<float>>&);
template void queue_product(const Context&, const MatrixProduct<std::complex<double>>&);
template void multiply_here(const MatrixProduct<float>&, void*);
template void multiply_here(const MatrixProduct<double>&, void*);
template void multiply_here(const MatrixProduct<std::complex<float>>&, void*);
template void multiply_here(const MatrixProduct<std::complex<double>>&, void*);

}  // namespace skerry::dense
#endif
