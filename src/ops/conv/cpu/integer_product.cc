// Rows of 8-bit codes times int8 matrices on the CPU.
#include "ops/conv/cpu/integer_product.h"

#include <array>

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

  void add_products(const simd::IntegerKernel& kernel, const ExcessRows& all, const int32_t* b) {
    const int64_t matrix_size = strips_.rows() * width_;
    for (int64_t offset = 0; offset < strips_.offsets && !all.is_empty(); ++offset) {
      all.for_each_pair(tile_, offset, [&](int64_t pair, std::span<const Excess> row) {
        kernel.add_excess(row, b + offset * matrix_size, width_, terms_of(tile_.slots[pair]));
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

CodeEpilogue::CodeEpilogue(const Context& context, const RowProduct& product)
    : strips_(Strips::of(*product.packed)),
      vectors_(padded_vectors(context, product.epilogue, strips_)),
      out_{bytes_of(product.out), product.out.dtype()},
      relu_(product.epilogue.relu) {
  if (const auto& residual = product.epilogue.residual)
    residual_ = {bytes_of(*residual), residual->dtype()};
}

simd::IntegerTile CodeEpilogue::tile(int64_t column, int64_t first_row, const int32_t* list,
                                     decltype(simd::IntegerTile::overflows) overflows) const {
  const auto part_of = [&](simd::AnyRows all) {
    if (all.rows.data == nullptr) return all;
    all.rows = {all.rows.at(list != nullptr ? 0 : first_row) + column * itemsize(all.dtype),
                all.rows.stride, list};
    return all;
  };
  const float* const vector = vectors_.data() + column;
  const int64_t padded = strips_.padded_columns();
  return {.width = strips_.width_at(column),
          .columns = std::min(strips_.strip, strips_.columns - column),
          .scale = vector,
          .shift = vector + padded,
          .residual_scale = vector + 2 * padded,
          .out_factor = vector + 3 * padded,
          .residual = part_of(residual_),
          .relu = relu_,
          .out = part_of(out_),
          .overflows = overflows};
}

void CodeEpilogue::keep_excess(int64_t row, int64_t column, std::span<const float> values,
                               std::vector<Excess>& list) const {
  const auto excess_for = out_.dtype == DType::kInt8 ? excess_of<int8_t> : excess_of<uint8_t>;
  for (const float value : values) {
    if (const float amount = excess_for(value); amount != 0)
      list.push_back({static_cast<int32_t>(row), static_cast<int32_t>(column), amount});
    ++column;
  }
}

void multiply_codes(const Context& context, const PairSource& pairs, const RowProduct& product) {
  const Packed& packed = *product.packed;
  const simd::IntegerKernel kernel =
      simd::integer_kernel(packed.features == DType::kInt8, packed.has_small_pairs);
  if (!is_packed_for(kernel, packed)) {
    // It was packed for another SIMD target.
    const auto again = pack(context, unpack(context, packed), packed.features);
    RowProduct other = product;
    other.packed = again.get();
    return multiply_codes(context, pairs, other);
  }
  const CodeEpilogue epilogue(context, product);
  const Strips strips = Strips::of(packed);
  const Tensor factors = factors_for(context, kernel, product.a);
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
  Buffer<float> parts(context, product.write_part ? workers * tile_size : 0);
  std::vector<std::vector<Excess>> out_excess(tasks);
  parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
    const TilePairs tile(pairs, task / strips.count());
    const int64_t column = task % strips.count() * strips.strip;
    Extras extras(tile, strips, column, extra_terms.data() + worker * terms_each);
    const auto keep_excess = [&](int64_t slot, int64_t at, std::span<const float> values) {
      epilogue.keep_excess(tile.first_row + slot, column + at, values, out_excess[task]);
    };
    simd::IntegerTile job = epilogue.tile(column, tile.first_row, tile.targets(), keep_excess);
    job.a = tile.source_rows(bytes_of(factors));
    job.list_size = tile.list_size;
    job.depth = round_up(strips.depth, strips.terms);
    job.slots = tile.slots;
    job.starts = tile.starts;
    job.groups = strips.offsets;
    job.b = packed.data.data<int32_t>() + strips.start_of(column);
    job.sums = sums.data() + worker * tile_size;
    job.rows = tile.rows;
    job.has_extras = extras.marks();
    job.extras = extras.terms();
    kernel.multiply(job);
    // Only now, when the tile's pairs and weights are in the cache.
    extras.add_products(kernel, a_excess, first_matrix(packed, column));
    extras.add_residuals(residual_excess);
    if (!product.write_part) return kernel.finish(job);
    float* const part = parts.data() + worker * tile_size;
    job.out = {{reinterpret_cast<std::byte*>(part), job.columns * int64_t{sizeof(float)}}};
    kernel.finish(job);
    (*product.write_part)(
        {part, job.columns, tile.first_row, tile.rows, column, job.columns, &out_excess[task]});
  });
  if (product.out_overflow) product.out_overflow->assign(out_excess);
}

}  // namespace skerry::conv
