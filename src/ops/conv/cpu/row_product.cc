// Rows times matrices on the CPU: the forward pass, the features' gradient, and forms NN and NT.
#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/cpu/plan.h"
#include "ops/conv/cpu/rows.h"
#include "ops/conv/cpu/strips.h"
#include "ops/conv/cpu/tile_pairs.h"
#include "ops/conv/kernels.h"
#include "ops/tuning/tuner.h"
#include "simd/gemm.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// A `RowProduct` as pointers, with its scratch memory.
template <class T>
struct RowJob {
  using Sum = SumType<T>;

  void pack_affine() const {
    const int64_t padded = strips.padded_columns();
    for (int64_t i = 0; i < padded; ++i) {
      const bool given = affine != nullptr && i < strips.columns;
      padded_affine[i] = given ? affine[i] : alpha;
      padded_affine[padded + i] = given ? affine[strips.columns + i] : 0;
    }
  }

  void run_tile(const TilePairs& pairs, int64_t column, Sum* sums, bool may_skip_zeros) const {
    const int64_t width = std::min(task_width, strips.padded_columns() - column);
    const int64_t columns = std::min(width, strips.columns - column);
    const auto multiply = strips.terms == 2 ? kernels.multiply_rows_in_twos : kernels.multiply_rows;
    multiply({.a = pairs.source_rows(a),
              .list_size = pairs.list_size,
              .depth = strips.depth,
              .slots = pairs.slots,
              .starts = pairs.starts,
              .groups = strips.offsets,
              .b = packed + strips.start_of(column),
              .b_stride = strips.width_at(column),
              .width = width,
              .sums = sums,
              .may_skip_zeros = may_skip_zeros,
              .finish = {.rows = pairs.rows,
                         .columns = columns,
                         .scale = padded_affine + column,
                         .shift = padded_affine + strips.padded_columns() + column,
                         .residual = pairs.target_rows(residual, column),
                         .beta = beta,
                         .relu = relu,
                         .out = pairs.target_rows(out, column)}});
    if (after_tile) (*after_tile)(pairs.first_row, pairs.rows, column, columns);
  }

  simd::GemmKernels<T> kernels;
  simd::Rows<const T> a;
  Matrices<const T> b;  // Unless they come packed.
  Strips strips;
  const Sum* packed;
  const Sum* affine;
  Sum alpha;
  simd::Rows<const T> residual;
  Sum beta;
  bool relu;
  simd::Rows<T> out;
  std::optional<AfterTile> after_tile;
  int64_t task_width = 0;  // A strip, or a part of one.
  bool skips_zeros = false;
  Sum* padded_affine = nullptr;
};

template <class T>
RowJob<T> job_for(const RowProduct& product) {
  using Sum = SumType<T>;
  const Epilogue& epilogue = product.epilogue;
  const int64_t depth = product.a.shape()[1];
  RowJob<T> job{
      .kernels = simd::gemm_kernels<T>(),
      .a = depth > 0 ? rows_of<const T>(product.a) : simd::Rows<const T>{},
      .b = {},
      .strips = {},
      .packed = nullptr,
      .affine = epilogue.affine ? epilogue.affine->data<Sum>() : nullptr,
      .alpha = static_cast<Sum>(epilogue.alpha),
      .residual = epilogue.residual ? rows_of<const T>(*epilogue.residual) : simd::Rows<const T>{},
      .beta = static_cast<Sum>(epilogue.beta),
      .relu = epilogue.relu,
      .out = rows_of<T>(product.out),
      .after_tile = product.after_tile};
  if (product.packed != nullptr) {
    job.strips = Strips::of(*product.packed);
    job.packed = product.packed->data.data<Sum>();
  } else {
    const Dims& strides = product.b.strides();
    job.b = {product.b.data<T>(), strides[0], strides[product.transpose_b ? 2 : 1],
             strides[product.transpose_b ? 1 : 2]};
    job.strips = {product.b.shape()[0], depth, product.out.shape()[1],
                  simd::kLine<T>,       0,     terms_for<T>(depth)};
  }
  return job;
}

template <class T>
void queue_tiles(const Context& context, RowJob<T> job, const PairSource& pairs) {
  using Sum = SumType<T>;
  const int64_t per_tile = ceil_div(job.strips.columns, job.task_width);
  const int64_t tasks = pairs.tile_count() * per_tile;
  const int workers = static_cast<int>(std::min<int64_t>(get_num_threads(), tasks));
  const int64_t tile_size = kTileRows * job.task_width;
  Buffer<Sum> to_pack(context, job.packed == nullptr ? job.strips.size() : 0);
  Buffer<Sum> padded_affine(context, 2 * job.strips.padded_columns());
  Buffer<Sum> sums(context, workers * tile_size);
  if (job.packed == nullptr) job.packed = to_pack.data();
  job.padded_affine = padded_affine.data();
  detail::enqueue(context.stream(), [=, strips = to_pack.data(), scratch = sums.data()] {
    const bool may_skip_zeros = strips != nullptr
                                    ? pack_strips(job.b, job.strips, strips, job.skips_zeros)
                                    : job.skips_zeros;
    job.pack_affine();
    parallel_for(workers, 1, [&](int64_t worker, int64_t) {
      std::fill_n(scratch + worker * tile_size, tile_size, 0);
    });
    parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
      job.run_tile(TilePairs(pairs, task / per_tile), task % per_tile * job.task_width,
                   scratch + worker * tile_size, may_skip_zeros);
    });
  });
}

/// A wider task gathers each row fewer times. A narrower one gives few tiles more tasks. Whether
/// skipping zeros pays depends on how fast the processor loads. Each sum is the same in any of
/// them.
struct Tiling {
  std::string_view name;
  int64_t lines;
  bool skips_zeros;
};
constexpr std::array<Tiling, 4> kTilings{{{"4 lines", 4, false},
                                          {"8 lines", 8, true},
                                          {"4 lines, skipping", 4, true},
                                          {"2 lines", 2, false}}};

/// The tilings that differ for one product.
struct Candidates {
  /// `strip` is the lines of a strip if the matrices come packed, or else 0.
  Candidates(int64_t lines, int64_t strip, bool can_skip_zeros) {
    for (Tiling tiling : kTilings) {
      tiling.lines = lines_in_strip(tiling.lines, lines);
      tiling.skips_zeros &= can_skip_zeros;
      const bool must_fill_strip = tiling.skips_zeros || tiling.lines > strip ||
                                   (strip < lines && strip % tiling.lines != 0);
      if (strip > 0 && must_fill_strip) tiling.lines = strip;
      const auto is_alike = [&](const Tiling& other) {
        return other.lines == tiling.lines && other.skips_zeros == tiling.skips_zeros;
      };
      if (std::any_of(tilings.begin(), tilings.begin() + count, is_alike)) continue;
      names[count] = tiling.name;
      tilings[count++] = tiling;
    }
  }

  std::array<Tiling, kTilings.size()> tilings = {};
  std::array<std::string_view, kTilings.size()> names;
  int count = 0;
};

void multiply_tiles(const Context& context, std::string_view form, const RowProduct& product,
                    const PairSource& pairs) {
  const Packed* const packed = product.packed;
  if (packed != nullptr && packed->dtype == DType::kInt8)
    return multiply_codes(context, pairs, product);
  visit_real(product.a.dtype(), [&]<class T>() {
    if (packed != nullptr && packed->terms != terms_for<T>(packed->depth())) {
      RowProduct plain = product;  // It was packed for another SIMD target.
      plain.b = by_offset(context, unpack(context, *packed)).on(context.stream());
      plain.packed = nullptr;
      return multiply_tiles(context, form, plain, pairs);
    }
    RowJob<T> job = job_for<T>(product);
    Strips& strips = job.strips;
    const Candidates candidates(ceil_div(strips.columns, strips.line), strips.strip / strips.line,
                                packed != nullptr
                                    ? packed->is_finite
                                    : simd::can_skip_zeros<T>(strips.depth, strips.columns));
    tuning::run(context,
                {form, dtype_of<T>(), strips.depth, strips.columns, strips.offsets, pairs.pairs},
                std::span(candidates.names).first(candidates.count), [&](int candidate) {
                  job.task_width = candidates.tilings[candidate].lines * strips.line;
                  job.skips_zeros = candidates.tilings[candidate].skips_zeros;
                  if (packed == nullptr) strips.strip = job.task_width;
                  queue_tiles(context, job, pairs);
                });
  });
}

}  // namespace

void convolve(OnCpu /*on*/, const Context& context, const Plan& plan, Direction direction,
              const RowProduct& product) {
  const std::string_view form = product.packed != nullptr          ? "forward, packed"
                                : direction == Direction::kForward ? "forward"
                                                                   : "backward";
  multiply_tiles(context, form, product,
                 {plan.num_pairs, &CpuPlan::of(plan).tiles(context, direction)});
}

void multiply_listed(OnCpu /*on*/, const Context& context, const RowLists& lists,
                     const RowProduct& product) {
  const std::string_view form = product.packed != nullptr ? "NN, packed"
                                : product.transpose_b     ? "NT"
                                                          : "NN";
  multiply_tiles(context, form, product,
                 {lists.count, nullptr, list_of(lists.a), list_of(lists.other)});
}

}  // namespace skerry::conv
