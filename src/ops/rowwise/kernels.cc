// One source for both platforms, but for the CPU's `map_part`.
#include "ops/rowwise/kernels.h"

#include "base/math.h"
#include "base/real.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::rowwise {
namespace {

/// Elements that pay for waking a thread.
constexpr int64_t kPieceElements = 16384;

template <class Sum>
struct MapElement {
  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / job.columns;
    const int64_t column = i % job.columns;
    Sum x = load(job.x, x_overflow, row, column);
    if (job.scale != nullptr) x = x * job.scale[column] + job.shift[column];
    Sum y = is_binary(job.function) ? load(job.y, y_overflow, row, column) : 0;
    if (job.y_scale != nullptr) y *= job.y_scale[column];
    visit_function(job.function, Apply{x, y, job.a, job.b});
    if (job.relu && x < 0) x = 0;
    if (job.out_factor != nullptr) x *= job.out_factor[column];
    store(x, row, column);
  }

  struct Apply {
    template <Function kFunction>
    SKERRY_HOST_DEVICE void operator()() const {
      x = evaluate<kFunction>(x, y, a, b);
    }

    Sum& x;
    Sum y;
    Sum a;
    Sum b;
  };

  SKERRY_HOST_DEVICE static Sum load(const RowsView& view, const conv::OverflowView& overflow,
                                     int64_t row, int64_t column) {
    if (view.columns != nullptr) column = view.columns[column];
    if (view.dtype == DType::kFloat32) return view.row<float>(row)[column];
    if (view.dtype == DType::kFloat16) return view.row<Float16>(row)[column];
    if (view.dtype == DType::kBFloat16) return view.row<BFloat16>(row)[column];
    if (view.dtype == DType::kUInt8)
      return overflow.value_at(view.row<uint8_t>(row)[column], row, column);
    if (view.dtype == DType::kInt8)
      return overflow.value_at(view.row<int8_t>(row)[column], row, column);
    return static_cast<Sum>(view.row<double>(row)[column]);
  }

  SKERRY_HOST_DEVICE void store(Sum value, int64_t row, int64_t column) const {
    const RowsView& out = job.out;
    const auto single = static_cast<float>(value);
    if (out.dtype == DType::kFloat32) out.row<float>(row)[column] = single;
    if (out.dtype == DType::kFloat16) out.row<Float16>(row)[column] = Float16(single);
    if (out.dtype == DType::kBFloat16) out.row<BFloat16>(row)[column] = BFloat16(single);
    if (out.dtype == DType::kUInt8)
      out.row<uint8_t>(row)[column] = out_overflow.encode<uint8_t>(single, row, column);
    if (out.dtype == DType::kInt8)
      out.row<int8_t>(row)[column] = out_overflow.encode<int8_t>(single, row, column);
    if (out.dtype == DType::kFloat64) out.row<double>(row)[column] = value;
  }

  MapJob<Sum> job;
  conv::OverflowView x_overflow;
  conv::OverflowView y_overflow;
  conv::OverflowView out_overflow;
};

template <class T>
struct MapGroup {
  using Sum = SumType<T>;

  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const T* from = x.row<T>(i / groups) + i % groups * size;
    T* to = out.row<T>(i / groups) + i % groups * (is_reduction(grouped) ? 1 : size);
    if (grouped == Grouped::kSum) *to = T(sum(from, [](Sum value) { return value; }));
    if (grouped == Grouped::kMax) *to = T(extreme<Function::kMaximum>(from));
    if (grouped == Grouped::kMin) *to = T(extreme<Function::kMinimum>(from));
    if (grouped == Grouped::kNorm)
      *to = T(std::sqrt(sum(from, [](Sum value) { return value * value; })));
    if (grouped == Grouped::kSoftmax || grouped == Grouped::kLogSoftmax) softmax(from, to);
    if (grouped == Grouped::kLayerNorm) standardise(from, to);
  }

  /// In several chains, which hides the latency of an addition and slows the growth of the error.
  template <class Term>
  SKERRY_HOST_DEVICE Sum sum(const T* from, Term term) const {
    constexpr int kChains = 8;
    Sum chains[kChains] = {};
    int64_t c = 0;
    for (; c + kChains <= size; c += kChains) {
      for (int chain = 0; chain < kChains; ++chain) chains[chain] += term(from[c + chain]);
    }
    Sum total = 0;
    for (; c < size; ++c) total += term(from[c]);
    for (const Sum chain : chains) total += chain;
    return total;
  }

  template <Function kFunction>
  SKERRY_HOST_DEVICE Sum extreme(const T* from) const {
    Sum best = from[0];
    for (int64_t c = 1; c < size; ++c) best = evaluate<kFunction, Sum>(best, from[c], 0, 0);
    return best;
  }

  SKERRY_HOST_DEVICE void softmax(const T* from, T* to) const {
    const Sum top = extreme<Function::kMaximum>(from);
    const Sum total = sum(from, [top](Sum value) { return math::exp(value - top); });
    if (grouped == Grouped::kSoftmax) {
      for (int64_t c = 0; c < size; ++c) to[c] = T(math::exp(from[c] - top) / total);
    } else {
      const Sum log_total = std::log(total);
      for (int64_t c = 0; c < size; ++c) to[c] = T(from[c] - top - log_total);
    }
  }

  SKERRY_HOST_DEVICE void standardise(const T* from, T* to) const {
    const auto count = static_cast<Sum>(size);
    const Sum mean = sum(from, [](Sum value) { return value; }) / count;
    const Sum squares = sum(from, [mean](Sum value) { return (value - mean) * (value - mean); });
    const Sum factor = 1 / std::sqrt(squares / count + epsilon);
    for (int64_t c = 0; c < size; ++c) to[c] = T((from[c] - mean) * factor);
  }

  Grouped grouped;
  int64_t size;
  int64_t groups;
  Sum epsilon;
  RowsView x;
  RowsView out;
};

/// Each call does a run of one site's channels: all on the CPU, one on a GPU.
template <class T>
struct AddSite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys,
                                     const uint64_t* wanted) const {
    const int64_t row = i / runs;
    int64_t first = wanted[row] == kNone ? count : 0;  // Padding matches nothing.
    for (int64_t end = count; first < end;) {
      const int64_t middle = (first + end) / 2;
      if (keys[middle] < wanted[row]) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    T* to = out.row<T>(row);
    for (int64_t c = i % runs * run; c < (i % runs + 1) * run; ++c) {
      SumType<T> total = accumulates ? static_cast<SumType<T>>(to[c]) : 0;
      for (int64_t at = first; at < count && keys[at] == wanted[row]; ++at)
        total += x.row<T>(at)[c];
      to[c] = T(total);
    }
  }

  int64_t count;
  int64_t run;
  int64_t runs;
  bool accumulates;
  RowsView x;
  RowsView out;
};

template <class T>
struct FindNotFinite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const T* values, uint64_t* found) const {
    if (!std::isfinite(static_cast<SumType<T>>(values[i]))) lower_to(found, 0);
  }
};

}  // namespace

template <class Sum>
void map_rows(const Context& context, const MapJob<Sum>& job, const MapOverflows& overflows) {
  if (context.device() != cpu()) {
    return for_range(context.stream(), {job.rows * job.columns, "map"},
                     MapElement<Sum>{job, overflow_view(overflows.x), overflow_view(overflows.y),
                                     overflow_view(overflows.out)});
  }
  const std::vector<Excess> x = excess_in(overflows.x);
  const std::vector<Excess> y = excess_in(overflows.y);
  const int64_t piece = ceil_div(kPieceElements, job.columns);
  std::vector<std::vector<Excess>> found(ceil_div(job.rows, piece));
  parallel_for(job.rows, piece, [&](int64_t begin, int64_t end) {
    map_part(job, begin, end - begin, 0, job.columns, {x, y, &found[begin / piece]});
  });
  if (overflows.out) overflows.out->assign(found);
}

template void map_rows(const Context&, const MapJob<float>&, const MapOverflows&);
template void map_rows(const Context&, const MapJob<double>&, const MapOverflows&);

void map_groups(const Context& context, Grouped grouped, int64_t group, double a, const Tensor& x,
                const Tensor& out) {
  const int64_t groups = x.shape()[1] / group;
  visit_real(x.dtype(), [&]<class T>() {
    for_range(context.stream(), {x.shape()[0] * groups, "groups", ceil_div(kPieceElements, group)},
              MapGroup<T>{grouped, group, groups, static_cast<SumType<T>>(a), RowsView::of(x),
                          RowsView::of(out)});
  });
}

bool all_finite(const Context& context, const Tensor& tensor) {
  if (tensor.dtype() < DType::kFloat16) return true;
  const Tensor values = packed(context, tensor);
  auto found = new_verdict<uint64_t>(context);
  visit_real(values.dtype(), [&]<class T>() {
    for_range(context.stream(), {values.size(), "check finite"}, FindNotFinite<T>{},
              values.view<const T>(), found.view());
  });
  return read_element(context, found.view()) == kNone;
}

void add_by_site(const Context& context, const conv::Sites& from, const Tensor& x,
                 const conv::Sites& to, const Tensor& out, bool accumulates) {
  const int64_t channels = out.shape()[1];
  const int64_t run = context.device() == cpu() ? channels : 1;
  visit_real(x.dtype(), [&]<class T>() {
    for_range(context.stream(), {out.size() / run, "sparse add", ceil_div(kPieceElements, run)},
              AddSite<T>{from.size(), run, channels / run, accumulates, RowsView::of(x),
                         RowsView::of(out)},
              from.keys.view(), to.keys.view());
  });
}

}  // namespace skerry::rowwise
