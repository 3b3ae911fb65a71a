// Rows of 8-bit codes times int8 matrices on the CPU.
#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "ops/conv/cpu/strips.h"
#include "ops/conv/cpu/tile_pairs.h"
#include "simd/integer_gemm.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

simd::Rows<std::byte> bytes_of(const Tensor& matrix) {
  return {static_cast<std::byte*>(const_cast<void*>(matrix.raw_data())),
          matrix.strides()[0] * itemsize(matrix.dtype())};
}

/// The codes as the kernel's instruction takes them. That is done here, once, since each row is in
/// many pairs.
Tensor factors_for(const Context& context, const simd::IntegerKernel& kernel, const Tensor& codes) {
  if (kernel.prepare == nullptr) return codes;
  const int64_t depth = codes.shape()[1];
  const DType dtype = kernel.terms == 2 ? DType::kInt16 : DType::kInt8;
  const int64_t width = round_up(depth, kernel.terms);
  Tensor factors = Tensor::empty(context, {codes.shape()[0], width}, dtype);
  const simd::Rows<std::byte> from = bytes_of(codes);
  const simd::Rows<std::byte> to = bytes_of(factors);
  parallel_for(codes.shape()[0], ceil_div(65536, depth), [&](int64_t begin, int64_t end) {
    if (from.stride == width)
      return kernel.prepare(from.at(begin), (end - begin) * width, to.at(begin));
    for (int64_t row = begin; row < end; ++row) kernel.prepare(from.at(row), width, to.at(row));
  });
  return factors;
}

/// The four vectors of the epilogue, each padded to whole lines.
Buffer<float> padded_vectors(const Context& context, const Epilogue& epilogue,
                             const Strips& strips) {
  const int64_t padded = strips.padded_columns();
  Buffer<float> vectors(context, 4 * padded);
  std::fill_n(vectors.data(), vectors.size(), 1);
  const auto put = [&](int64_t place, const std::optional<Tensor>& given, int64_t row) {
    if (!given) return;
    std::copy_n(given->data<float>() + row * strips.columns, strips.columns,
                vectors.data() + place * padded);
  };
  put(0, epilogue.affine, 0);
  put(1, epilogue.affine, 1);
  put(2, epilogue.residual_scale, 0);
  put(3, epilogue.out_factor, 0);
  return vectors;
}

/// The excess of a product's input, by row.
class ExcessRows {
 public:
  ExcessRows(const Context& context, std::vector<Excess> list, int64_t rows)
      : list_(std::move(list)), ranks_(context, list_.empty() ? 0 : rows + 1) {
    int64_t done = 0;
    for (size_t i = 0; i < list_.size(); ++i) {
      if (list_[i].row < done) continue;
      std::fill(ranks_.data() + done, ranks_.data() + list_[i].row + 1, starts_.size());
      done = list_[i].row + 1;
      starts_.push_back(static_cast<int64_t>(i));
    }
    std::fill(ranks_.data() + done, ranks_.data() + ranks_.size(), starts_.size());
    starts_.push_back(std::ssize(list_));
  }

  bool is_empty() const { return list_.empty(); }

  /// Calls `visit(pair, its source's excess)` for the tile's pairs at that offset that have any.
  template <class Visit>
  void for_each_pair(const TilePairs& tile, int64_t offset, Visit visit) const {
    const int64_t begin = tile.starts[offset];
    const int64_t end = tile.starts[offset + 1];
    if (begin == end) return;
    const int32_t* const ranks = ranks_.data();
    const int32_t first = ranks[tile.source_of(begin)];
    const int32_t last = ranks[tile.source_of(end - 1) + 1];
    if (int64_t{last - first} * kPairsPerBisection < end - begin) {
      for (int32_t rank = first; rank < last; ++rank) {
        const int32_t row = of_rank(rank)[0].row;
        for (int64_t pair = tile.first_from(begin, end, row);
             pair < end && tile.source_of(pair) == row; ++pair)
          visit(pair, of_rank(rank));
      }
      return;
    }
    for (int64_t pair = begin; pair < end; ++pair) {
      const int32_t* const rank = ranks + tile.source_of(pair);
      if (rank[0] != rank[1]) visit(pair, of_rank(rank[0]));
    }
  }

 private:
  /// Looking at that many pairs takes as long as a bisection of their sources, which ascend.
  static constexpr int64_t kPairsPerBisection = 32;

  std::span<const Excess> of_rank(int32_t rank) const {
    return {list_.data() + starts_[rank], list_.data() + starts_[rank + 1]};
  }

  std::vector<Excess> list_;
  std::vector<int64_t> starts_;  ///< In the list, of each row that has an excess.
  Buffer<int32_t> ranks_;        ///< For each row, how many such rows come before it.
};

/// The float32 terms that overflows add to one strip of a tile.
class Extras {
 public:
  Extras(const TilePairs& tile, const Strips& strips, int64_t column, float* scratch)
      : tile_(tile),
        strips_(strips),
        column_(column),
        width_(strips.width_at(column)),
        terms_(scratch) {}

  const bool* marks() const { return marks_.data(); }
  const float* terms() const { return terms_; }

  void add_products(const simd::IntegerKernel& kernel, const ExcessRows& all,
                    const int32_t* strip) {
    const int32_t* const first_matrix = strip + (strips_.code_shift != 0 ? width_ : 0);
    const int64_t matrix_size = strips_.rows() * width_;
    for (int64_t offset = 0; offset < strips_.offsets && !all.is_empty(); ++offset) {
      all.for_each_pair(tile_, offset, [&](int64_t pair, std::span<const Excess> row) {
        kernel.add_excess(row, first_matrix + offset * matrix_size, width_,
                          terms_of(tile_.slots[pair]));
      });
    }
  }

  void add_residuals(std::span<const Excess> all) {
    for (const Excess& excess : in_rows(all, tile_.first_row, tile_.first_row + tile_.rows)) {
      if (const int64_t at = excess.column - column_; at >= 0 && at < width_)
        terms_of(excess.row - tile_.first_row)[width_ + at] = excess.amount;
    }
  }

 private:
  float* terms_of(int64_t slot) {
    float* const terms = terms_ + 2 * slot * width_;
    if (!marks_[slot]) std::fill_n(terms, 2 * width_, 0);
    marks_[slot] = true;
    return terms;
  }

  const TilePairs& tile_;
  const Strips& strips_;
  const int64_t column_;
  const int64_t width_;
  float* const terms_;
  std::array<bool, kTileRows> marks_{};
};

}  // namespace

void multiply_codes(const Context& context, const PairSource& pairs, const RowProduct& product) {
  const Packed& packed = *product.packed;
  const simd::IntegerKernel kernel =
      simd::integer_kernel(packed.features == DType::kInt8, packed.has_small_pairs);
  if (kernel.terms != packed.terms || kernel.code_shift != packed.code_shift) {
    // It was packed for another SIMD target.
    const auto again = pack(context, unpack(context, packed), packed.features);
    RowProduct other = product;
    other.packed = again.get();
    return multiply_codes(context, pairs, other);
  }
  const Epilogue& epilogue = product.epilogue;
  const Strips strips = Strips::of(packed);
  const int64_t padded = strips.padded_columns();
  const Tensor factors = factors_for(context, kernel, product.a);
  const Buffer<float> vectors = padded_vectors(context, epilogue, strips);
  const int64_t tasks = pairs.tile_count() * strips.count();
  const int workers = static_cast<int>(std::min<int64_t>(get_num_threads(), tasks));
  const int64_t tile_size = kTileRows * strips.strip;
  Buffer<int32_t> sums(context, workers * tile_size);
  parallel_for(workers, 1, [&](int64_t worker, int64_t) {
    std::fill_n(sums.data() + worker * tile_size, tile_size, 0);
  });
  const ExcessRows a_excess(context, excess_in(product.a_overflow), product.a.shape()[0]);
  const std::vector<Excess> residual_excess = excess_in(product.residual_overflow);
  const int64_t terms_each = a_excess.is_empty() && residual_excess.empty() ? 0 : 2 * tile_size;
  Buffer<float> extra_terms(context, workers * terms_each);
  std::vector<std::vector<Excess>> out_excess(tasks);
  const auto excess_for =
      product.out.dtype() == DType::kInt8 ? excess_of<int8_t> : excess_of<uint8_t>;
  parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
    const TilePairs tile(pairs, task / strips.count());
    const int64_t column = task % strips.count() * strips.strip;
    const auto part_of = [&](const Tensor& matrix) {
      return simd::AnyRows{tile.target_rows(bytes_of(matrix), column * itemsize(matrix.dtype())),
                           matrix.dtype()};
    };
    Extras extras(tile, strips, column, extra_terms.data() + worker * terms_each);
    const auto keep_excess = [&](int64_t slot, int64_t at, std::span<const float> values) {
      for (const float value : values) {
        if (const float amount = excess_for(value); amount != 0) {
          out_excess[task].push_back({static_cast<int32_t>(tile.first_row + slot),
                                      static_cast<int32_t>(column + at), amount});
        }
        ++at;
      }
    };
    const float* vector = vectors.data() + column;
    const simd::IntegerTile job{
        .a = tile.source_rows(bytes_of(factors)),
        .list_size = tile.list_size,
        .depth = round_up(strips.depth, strips.terms),
        .slots = tile.slots,
        .starts = tile.starts,
        .groups = strips.offsets,
        .b = packed.data.data<int32_t>() + strips.start_of(column),
        .width = strips.width_at(column),
        .sums = sums.data() + worker * tile_size,
        .rows = tile.rows,
        .columns = std::min(strips.strip, strips.columns - column),
        .scale = vector,
        .shift = vector + padded,
        .residual_scale = vector + 2 * padded,
        .out_factor = vector + 3 * padded,
        .residual = epilogue.residual ? part_of(*epilogue.residual) : simd::AnyRows{},
        .relu = epilogue.relu,
        .out = part_of(product.out),
        .has_extras = extras.marks(),
        .extras = extras.terms(),
        .overflows = keep_excess};
    kernel.multiply(job);
    // Only now, when the tile's pairs and weights are in the cache.
    extras.add_products(kernel, a_excess, job.b);
    extras.add_residuals(residual_excess);
    kernel.finish(job);
  });
  if (product.out_overflow) product.out_overflow->assign(out_excess);
}

}  // namespace skerry::conv
