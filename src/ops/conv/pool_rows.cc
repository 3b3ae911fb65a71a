// Pools groups of rows of any length. The rows are sorted by group, and a band of them that lies
// within one group is pooled first, so that a long group is many threads' work.
#include <bit>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "base/visit_dtype.h"
#include "ops/conv/kernels.h"
#include "ops/conv/pool_runs.h"
#include "ops/conv/strip.h"
#include "ops/primitives.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/iterator/loops.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using conv::SiteView;
using conv::Strip;

constexpr std::string_view kPoolRows = "pool_rows";
constexpr int64_t kBand = 256;
constexpr int64_t kRowsAhead = 32;

template <class Index>
struct MakeGroupKey {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* groups, uint64_t* keys,
                                     uint64_t* first_bad) const {
    if (groups[row] >= count) lower_to(first_bad, row);
    keys[row] = groups[row] < 0 || groups[row] >= count ? count : groups[row];
  }

  int64_t count;
};

struct MakePaddedGroupKey {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const int32_t* groups, uint64_t* keys,
                                     int32_t* rows) const {
    const bool is_padding = site_keys != nullptr && site_keys[row] == kNone;
    keys[row] = is_padding || groups[row] < 0 ? count : groups[row];
    rows[row] = static_cast<int32_t>(row);
  }

  int64_t count;
  const uint64_t* site_keys;
};

/// Where a group lies among the sorted rows.
struct GroupRun {
  int32_t begin;
  int32_t end;
};

struct FindGroupRuns {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, GroupRun* runs) const {
    if (i == 0 || keys[i] != keys[i - 1]) runs[keys[i]].begin = static_cast<int32_t>(i);
    if (i + 1 == size || keys[i] != keys[i + 1]) runs[keys[i]].end = static_cast<int32_t>(i + 1);
  }

  int64_t size;
};

/// Rows that are left out have the key `count`.
conv::Sites sort_groups(std::string_view op, const Context& context, const Tensor& features,
                        const Tensor& given, int64_t count) {
  const Arguments arguments(op, context);
  arguments.check("features", features, 2);
  check_real(op, "features", features.dtype());
  check_dtype<int32_t, int64_t>(op, "groups", given.dtype());
  arguments.check("groups", given, {features.shape()[0]}, given.dtype());
  if (count < 0 || count > kMaxRows || given.size() > kMaxRows)
    fail(op, "rows and groups must each number 0 to {}, got {} and {}", kMaxRows, given.size(),
         count);
  const Tensor groups = packed(context, given);
  const TensorOperation operation(context.stream(), op, {&groups}, {});
  Buffer<uint64_t> keys(context, groups.size());
  auto first_bad = new_verdict<uint64_t>(context);
  visit_dtype<int32_t, int64_t>(groups.dtype(), [&]<class Index>() {
    for_range(context.stream(), {keys.size(), op}, MakeGroupKey<Index>{count},
              groups.view<const Index>(), keys.view(), first_bad.view());
    if (const uint64_t row = read_element(context, first_bad.view()); row != kNone) {
      fail<IndexError>(op, "groups[{}] is {}, but there are {} groups", row,
                       read_element(context, groups.view<const Index>(), row), count);
    }
  });
  return conv::sort_keys(context, std::move(keys), count + 1);
}

/// Sums, or maxima with their rows.
template <int kWidth>
struct Running {
  SKERRY_HOST_DEVICE Running(int64_t columns, bool finds_max) : width(columns), is_max(finds_max) {
    for (int64_t c = 0; c < width; ++c) {
      values[c] = 0;
      rows[c] = -1;
    }
  }

  template <class Value, class Row>
  SKERRY_HOST_DEVICE void add(Value value_at, Row row_at) {
    if (!is_max) {
      for (int64_t c = 0; c < width; ++c) values[c] += value_at(c);
      return;
    }
    for (int64_t c = 0; c < width; ++c) {
      const bool wins = conv::wins_pool<double>(value_at(c), row_at(c), values[c], rows[c]);
      values[c] = wins ? value_at(c) : values[c];
      rows[c] = wins ? row_at(c) : rows[c];
    }
  }

  SKERRY_HOST_DEVICE int32_t row(int64_t c) const { return rows[c]; }

  int64_t width;
  bool is_max;
  double values[kWidth];
  int32_t rows[kWidth];
};

/// Maxima alone, which need no wider type and keep up with memory.
template <class Real, int kWidth>
struct RunningMax {
  SKERRY_HOST_DEVICE RunningMax(int64_t columns, bool /*finds_max*/) : width(columns) {
    for (int64_t c = 0; c < width; ++c) values[c] = -INFINITY;
  }

  template <class Value, class Row>
  SKERRY_HOST_DEVICE void add(Value value_at, Row /*row_at*/) {
    for (int64_t c = 0; c < width; ++c) {
      const auto value = static_cast<Real>(value_at(c));
      const Real larger = value > values[c] ? value : values[c];
      values[c] = std::isnan(value) ? value : larger;
    }
  }

  SKERRY_HOST_DEVICE static int32_t row(int64_t /*c*/) { return -1; }

  int64_t width;
  Real values[kWidth];
};

/// Without `out` it pools the bands, and with it the groups.
template <class T, int kWidth, class Accumulator>
struct Pool {
  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const Strip<kWidth> strip(i, columns);
    const bool is_band = out == nullptr;
    const int64_t begin = is_band ? strip.item * kBand : runs[strip.item].begin;
    const int64_t end = is_band ? begin + kBand : runs[strip.item].end;
    if (is_band && (sorted.keys[begin] != sorted.keys[end - 1] || sorted.keys[begin] == count))
      return;
    Accumulator running(strip.width, pooling == Pooling::kMax);
    for (int64_t position = begin; position < end;) {
      if (!is_band && position % kBand == 0 && position + kBand <= end) {
        const int64_t at = position / kBand * columns + strip.first;
        running.add([&](int64_t c) { return band_values[at + c]; },
                    [&](int64_t c) { return band_rows[at + c]; });
        position += kBand;
      } else {
#ifndef __CUDA_ARCH__
        if (kWidth > 1 && position + kRowsAhead < sorted.size) {
          const T* later = features + sorted.row_at(position + kRowsAhead) * stride + strip.first;
          detail::prefetch(later, 0, strip.width * int64_t{sizeof(T)});
        }
#endif
        const int32_t row = sorted.row_at(position++);
        const T* from = features + row * stride + strip.first;
        running.add([&](int64_t c) { return static_cast<SumType<T>>(from[c]); },
                    [&](int64_t) { return row; });
      }
    }
    const int64_t at = strip.item * columns + strip.first;
    for (int64_t c = 0; c < strip.width && is_band; ++c) {
      band_values[at + c] = running.values[c];
      band_rows[at + c] = running.row(c);
    }
    if (is_band) return;
    T* const to = out + strip.item * out_stride + strip.first;
    const auto write = [&](auto value_at) {
      for (int64_t c = 0; c < strip.width; ++c) to[c] = T(static_cast<SumType<T>>(value_at(c)));
    };
    if (begin == end) {
      write([](int64_t) { return 0; });
    } else if (pooling == Pooling::kMean) {
      write([&](int64_t c) { return running.values[c] / static_cast<double>(end - begin); });
    } else {
      write([&](int64_t c) { return running.values[c]; });
    }
    for (int64_t c = 0; c < strip.width && winners != nullptr; ++c)
      winners[at + c] = running.row(c);
  }

  SiteView sorted;
  const GroupRun* runs;
  uint64_t count;
  Pooling pooling;
  const T* features;
  int64_t stride;
  int64_t columns;
  double* band_values;
  int32_t* band_rows;
  int32_t* winners;
  int64_t out_stride;
  T* out = nullptr;
};

/// `for_range`, with the CPU's wider vectors. Its stream is inline.
template <class T, int kWidth, class Accumulator>
void run_pool(const Context& context, const Range& range,
              const Pool<T, kWidth, Accumulator>& pool) {
  if constexpr (kWidth == 1) {
    for_range(context.stream(), range, pool);
  } else {
    const auto loop = detail::vectorised<detail::run_indices<Pool<T, kWidth, Accumulator>>, T>();
    parallel_for(range.size, range.grain,
                 [&](int64_t begin, int64_t end) { loop(begin, end, pool); });
  }
}

void pool_sorted(std::string_view op, const Context& context, const Tensor& given,
                 const conv::Sites& sorted, Pooling pooling, const Tensor& out,
                 int32_t* winners = nullptr) {
  if (out.size() == 0) return;
  const int64_t count = out.shape()[0];
  const int64_t columns = out.shape()[1];
  const Tensor features = with_dense_rows(context, given);
  const TensorOperation operation(context.stream(), op, {&features}, {&out});
  auto runs = Buffer<GroupRun>::zeros(context, count + 1);
  for_range(context.stream(), {sorted.size(), op}, FindGroupRuns{sorted.size()}, sorted.keys.view(),
            runs.view());
  const int64_t bands = sorted.size() / kBand;
  Buffer<double> band_values(context, bands * columns);
  Buffer<int32_t> band_rows(context, bands * columns);
  visit_real(out.dtype(), [&]<class T>() {
    conv::visit_strip(context, [&]<int kWidth>() {
      const auto pool_with = [&]<class Accumulator>(Accumulator* /*of_that_type*/) {
        Pool<T, kWidth, Accumulator> pool{SiteView::of(sorted),
                                          runs.data(),
                                          static_cast<uint64_t>(count),
                                          pooling,
                                          features.data<T>(),
                                          features.strides()[0],
                                          columns,
                                          band_values.data(),
                                          band_rows.data(),
                                          winners,
                                          out.strides()[0]};
        const int64_t strips = Strip<kWidth>::count(columns);
        run_pool(context, {bands * strips, op, 8}, pool);
        pool.out = out.mutable_data<T>();
        run_pool(context, {count * strips, op, 256}, pool);
      };
      if (pooling == Pooling::kMax && winners == nullptr)
        return pool_with(static_cast<RunningMax<SumType<T>, kWidth>*>(nullptr));
      pool_with(static_cast<Running<kWidth>*>(nullptr));
    });
  });
}

template <class T, int kWidth>
struct Unpool {
  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const Strip<kWidth> strip(i, columns);
    const uint64_t group = sorted.keys[strip.item];
    const int32_t row = sorted.row_at(strip.item);
    const auto divisor = static_cast<SumType<T>>(
        pooling == Pooling::kMean ? sorted.first_from(group + 1) - sorted.first_from(group) : 1);
    for (int64_t c = strip.first; c < strip.first + strip.width; ++c) {
      const int64_t at = static_cast<int64_t>(group) * columns + c;
      const bool gets = group < count && (winners == nullptr || winners[at] == row);
      out[row * columns + c] = T(gets ? static_cast<SumType<T>>(grad[at]) / divisor : 0);
    }
  }

  SiteView sorted;
  Pooling pooling;
  uint64_t count;
  int64_t columns;
  const T* grad;
  const int32_t* winners;
  T* out;
};

}  // namespace

void conv::pool_into(const Context& context, const Tensor& features, const Tensor& groups,
                     Pooling pooling, const Tensor& out) {
  pool_sorted(kPoolRows, context, features,
              sort_groups(kPoolRows, context, features, groups, out.shape()[0]), pooling, out);
}

void conv::queue_pool(const Context& context, const Tensor& features, const Tensor& groups,
                      const Sites* sites, bool ascends, Pooling pooling, const Tensor& out) {
  const int64_t count = out.shape()[0];
  Sites sorted{{context, groups.size()}, {context, groups.size()}, 1};
  for_range(context.stream(), {groups.size(), kPoolRows},
            MakePaddedGroupKey{count, sites != nullptr ? sites->keys.data() : nullptr},
            groups.view<const int32_t>(), sorted.keys.view(), sorted.rows.view());
  if (!ascends)
    sort_by_key(context, sorted.keys, sorted.rows, std::bit_width(static_cast<uint64_t>(count)));
  pool_sorted(kPoolRows, context, features, sorted, pooling, out);
}

Tensor pool_rows(const Context& caller, const Tensor& features, const Tensor& groups, int64_t count,
                 Pooling pooling) {
  const Context context = conv::building_context(caller);
  const conv::Sites sorted = sort_groups(kPoolRows, context, features, groups, count);
  Tensor out = Tensor::empty(context, {count, features.shape()[1]}, features.dtype());
  pool_sorted(kPoolRows, context, features, sorted, pooling, out);
  return out;
}

Tensor pool_rows_backward(const Context& caller, const Tensor& grad_output, const Tensor& features,
                          const Tensor& groups, Pooling pooling) {
  constexpr std::string_view kOp = "pool_rows_backward";
  const Context context = conv::building_context(caller);
  const Arguments arguments(kOp, context);
  arguments.check("grad_output", grad_output, 2);
  const int64_t count = grad_output.shape()[0];
  const conv::Sites sorted = sort_groups(kOp, context, features, groups, count);
  const int64_t columns = features.shape()[1];
  arguments.check("grad_output", grad_output, {count, columns}, features.dtype());
  Tensor out = Tensor::empty(context, features.shape(), features.dtype());
  if (out.size() == 0) return out;
  Buffer<int32_t> winners(context, pooling == Pooling::kMax ? grad_output.size() : 0);
  if (winners.size() > 0) {
    pool_sorted(kOp, context, features, sorted, pooling,
                Tensor::empty(context, grad_output.shape(), features.dtype()), winners.data());
  }
  const Tensor grad = packed(context, grad_output);
  const TensorOperation operation(context.stream(), kOp, {&grad}, {&out});
  visit_real(out.dtype(), [&]<class T>() {
    conv::visit_strip(context, [&]<int kWidth>() {
      for_range(context.stream(), {sorted.size() * Strip<kWidth>::count(columns), kOp, 512},
                Unpool<T, kWidth>{SiteView::of(sorted), pooling, static_cast<uint64_t>(count),
                                  columns, grad.data<T>(), winners.data(), out.mutable_data<T>()});
    });
  });
  return out;
}

}  // namespace skerry
