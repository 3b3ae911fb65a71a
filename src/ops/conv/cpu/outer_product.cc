// Sums of outer products on the CPU: the weight's gradient, and form TN.
//
// A group of rows is cut into segments, each summed by one task for one block of the result; then
// the segments are added in order. The cuts depend on the shapes alone, and so do the bits.
#include <algorithm>
#include <span>
#include <vector>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/cpu/plan.h"
#include "ops/conv/cpu/rows.h"
#include "ops/conv/kernels.h"
#include "simd/gemm.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// Enough tasks to keep a large machine busy, and few enough to keep their partial sums small.
constexpr int64_t kTasks = 256;
constexpr int64_t kLeastSegment = 3072;

struct Segment {
  int64_t begin;
  int64_t count;
};

template <class T>
struct OuterJob {
  using Sum = SumType<T>;
  static constexpr int64_t kStrip = simd::kStrip<T>;

  /// Part of the result: `rows` by `columns` from (`row`, `column`).
  struct Block {
    int64_t row;
    int64_t column;
    int64_t rows;
    int64_t columns;
  };

  int64_t blocks() const { return ceil_div(m, kStrip) * ceil_div(n, kStrip); }

  Block block_at(int64_t index) const {
    const int64_t row = index / ceil_div(n, kStrip) * kStrip;
    const int64_t column = index % ceil_div(n, kStrip) * kStrip;
    return {row, column, std::min(kStrip, m - row), std::min(kStrip, n - column)};
  }

  /// A segment's blocks lie one after another, without gaps.
  Sum* partial_of(int64_t segment, const Block& block) const {
    return partials + segment * m * n + block.row * n + block.column * block.rows;
  }

  void cut(std::span<const int64_t> starts) {
    const int64_t length =
        std::max(kLeastSegment, ceil_div(starts.back(), ceil_div(kTasks, blocks())));
    for (size_t group = 0; group + 1 < starts.size(); ++group) {
      first_segments.push_back(std::ssize(segments));
      for (int64_t begin = starts[group]; begin < starts[group + 1]; begin += length) {
        segments.push_back({begin, std::min(length, starts[group + 1] - begin)});
      }
    }
    first_segments.push_back(std::ssize(segments));
  }

  static simd::Rows<const T> part_of(simd::Rows<const T> rows, int64_t begin, int64_t column) {
    if (rows.list == nullptr) return {rows.at(begin) + column, rows.stride};
    return {rows.data + column, rows.stride, rows.list + begin};
  }

  void sum_segment(int64_t index, const Block& block) const {
    const Segment& segment = segments[index];
    kernels.sum_outer_products({part_of(a, segment.begin, block.row), block.rows,
                                part_of(b, segment.begin, block.column), block.columns,
                                segment.count, partial_of(index, block)});
  }

  void finish_group(int64_t group, const Block& block) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      double totals[kStrip] = {};
      for (int64_t index = first_segments[group]; index < first_segments[group + 1]; ++index) {
        const Sum* partial = partial_of(index, block) + row * block.columns;
        for (int64_t i = 0; i < block.columns; ++i) totals[i] += partial[i];
      }
      const int64_t out_row = group * m + block.row + row;
      for (int64_t i = 0; i < block.columns; ++i) {
        double value = alpha * totals[i];
        if (residual.data != nullptr) {
          value += beta * static_cast<Sum>(residual.at(out_row)[block.column + i]);
        }
        out.at(out_row)[block.column + i] = T(static_cast<Sum>(value));
      }
    }
  }

  void operator()() const {
    parallel_for(std::ssize(segments) * blocks(), 1, [&](int64_t task, int64_t) {
      sum_segment(task / blocks(), block_at(task % blocks()));
    });
    parallel_for((std::ssize(first_segments) - 1) * blocks(), 1, [&](int64_t task, int64_t) {
      finish_group(task / blocks(), block_at(task % blocks()));
    });
  }

  simd::GemmKernels<T> kernels;
  simd::Rows<const T> a;
  simd::Rows<const T> b;
  int64_t m;
  int64_t n;
  double alpha;
  simd::Rows<const T> residual;
  double beta;
  simd::Rows<T> out;
  std::vector<Segment> segments = {};
  std::vector<int64_t> first_segments = {};  // Of each group, and then their number.
  Sum* partials = nullptr;
};

void sum_groups(const Context& context, const OuterProduct& product,
                std::span<const int64_t> starts, const int32_t* a_rows, const int32_t* b_rows) {
  visit_real(product.a.dtype(), [&]<class T>() {
    const Epilogue& epilogue = product.epilogue;
    OuterJob<T> job{.kernels = simd::gemm_kernels<T>(),
                    .a = rows_of<const T>(product.a),
                    .b = rows_of<const T>(product.b),
                    .m = product.a.shape()[1],
                    .n = product.b.shape()[1],
                    .alpha = epilogue.alpha,
                    .residual = epilogue.residual ? rows_of<const T>(*epilogue.residual)
                                                  : simd::Rows<const T>{},
                    .beta = epilogue.beta,
                    .out = rows_of<T>(product.out)};
    job.a.list = a_rows;
    job.b.list = b_rows;
    job.cut(starts);
    Buffer<SumType<T>> partials(context, std::ssize(job.segments) * job.m * job.n);
    job.partials = partials.data();
    detail::enqueue(context.stream(), std::move(job));
  });
}

}  // namespace

void weight_gradient(OnCpu /*on*/, const Context& context, const Plan& plan,
                     const OuterProduct& product) {
  const OffsetLists& lists = CpuPlan::of(plan).lists(context);
  sum_groups(context, product, std::span(lists.starts.data(), lists.starts.size()),
             lists.sources.data(), lists.targets.data());
}

void multiply_listed(OnCpu /*on*/, const Context& context, const RowLists& lists,
                     const OuterProduct& product) {
  sum_groups(context, product, std::array<int64_t, 2>{0, lists.count}, list_of(lists.a),
             list_of(lists.other));
}

}  // namespace skerry::conv
