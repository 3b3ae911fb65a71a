#include "ops/conv/cuda/factor.h"

#include "base/math.h"
#include "ops/cuda/elements.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

/// [matrices, rows, columns] elements.
struct Source {
  const void* data;
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  const int32_t* list;
};

template <class Word>
struct WriteChunk {
  __device__ void operator()(int64_t i) const {
    // Neighbouring threads read neighbouring elements.
    const bool along_row = source.column_stride == 1;
    const int64_t matrix = i / (source.rows * chunks);
    const int64_t within = i % (source.rows * chunks);
    const int64_t inner = along_row ? chunks : source.rows;
    const int64_t row = along_row ? within / inner : within % inner;
    const int64_t first = (along_row ? within % inner : within / inner) * kPerChunk<Word>;
    const Word* from = static_cast<const Word*>(source.data) +
                       matrix * source.rows * source.columns +
                       (source.list != nullptr ? source.list[row] : row) * source.row_stride;
    Pack<Word, kPerChunk<Word>> chunk;
#pragma unroll
    for (int e = 0; e < kPerChunk<Word>; ++e) {
      chunk.at[e] = first + e < source.columns ? from[(first + e) * source.column_stride] : 0;
    }
    chunk.store(to + (matrix * source.rows + row) * chunks * kPerChunk<Word> + first);
  }

  Source source;
  int64_t chunks;  // In a row.
  Word* to;
};

template <class Word>
Factor rewrite_words(const Context& context, const Source& source) {
  const int64_t chunks = ceil_div(source.columns, kPerChunk<Word>);
  const int64_t count = source.matrices * source.rows * chunks;
  Factor factor{.view = {}, .copy = {context, detail::checked_bytes(count, kChunkBytes)}};
  factor.view = {factor.copy.data(), chunks * kPerChunk<Word>};
  for_each_index(context, "pad rows", count,
                 WriteChunk<Word>{source, chunks, reinterpret_cast<Word*>(factor.copy.data())});
  return factor;
}

Factor rewrite(const Context& context, DType dtype, const Source& source) {
  if (itemsize(dtype) == 1) return rewrite_words<uint8_t>(context, source);
  if (itemsize(dtype) == 2) return rewrite_words<uint16_t>(context, source);
  if (itemsize(dtype) == 4) return rewrite_words<uint32_t>(context, source);
  return rewrite_words<uint64_t>(context, source);
}

}  // namespace

bool is_chunked(const Tensor& matrix) {
  const int64_t per_chunk = kChunkBytes / itemsize(matrix.dtype());
  return reinterpret_cast<uintptr_t>(matrix.raw_data()) % kChunkBytes == 0 &&
         matrix.shape().back() % per_chunk == 0 && matrix_view(matrix).stride % per_chunk == 0;
}

Factor Factor::of_rows(const Context& context, const Tensor& matrix, const int32_t* list,
                       int64_t count) {
  if (is_chunked(matrix)) return {matrix_view(matrix), list};
  // The shorter of the two is copied: the listed rows, or the matrix that the list then indexes.
  const bool gathers = count < matrix.shape()[0];
  Factor factor = rewrite(context, matrix.dtype(),
                          {matrix.raw_data(), 1, gathers ? count : matrix.shape()[0],
                           matrix.shape()[1], matrix.strides()[0], 1, gathers ? list : nullptr});
  factor.list = gathers ? nullptr : list;
  return factor;
}

Factor Factor::of_weights(const Context& context, const Tensor& weights, bool transpose) {
  const Dims& shape = weights.shape();
  const void* data = weights.raw_data();
  if (transpose) {
    return rewrite(context, weights.dtype(),
                   {data, shape[0], shape[2], shape[1], 1, shape[2], nullptr});
  }
  if (is_chunked(weights)) return {matrix_view(weights)};
  return rewrite(context, weights.dtype(),
                 {data, shape[0], shape[1], shape[2], shape[2], 1, nullptr});
}

}  // namespace skerry::conv
