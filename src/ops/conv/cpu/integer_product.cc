// Rows of 8-bit codes times int8 matrices on the CPU.
#include <algorithm>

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
  parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
    const TilePairs tile(pairs, task / strips.count());
    const int64_t column = task % strips.count() * strips.strip;
    const auto part_of = [&](const Tensor& matrix) {
      return simd::AnyRows{tile.target_rows(bytes_of(matrix), column * itemsize(matrix.dtype())),
                           matrix.dtype()};
    };
    const float* vector = vectors.data() + column;
    kernel.multiply({.a = tile.source_rows(bytes_of(factors)),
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
                     .out = part_of(product.out)});
  });
}

}  // namespace skerry::conv
