// Rows times matrices on a GPU: the forward pass, the features' gradient, and forms NN and NT.
#include "base/math.h"
#include "ops/conv/cuda/factor.h"
#include "ops/conv/cuda/plan.h"
#include "ops/conv/cuda/products.h"
#include "ops/conv/cuda/tuned_launch.cuh"

namespace skerry::conv {
namespace {

void multiply_tiles(const Path& path, const Context& context, const TileView& tiles, int64_t pairs,
                    const MatrixView& a, const RowProduct& product) {
  const Epilogue& epilogue = product.epilogue;
  const int64_t offsets = product.b.shape()[0];
  const int64_t depth = product.a.shape()[1];
  const Factor b = Factor::of_weights(context, product.b, product.transpose_b);
  RowJob job{.tiles = tiles,
             .a = a,
             .b = b.view,
             .offset_stride = depth * b.view.stride,
             .depth = depth,
             .columns = product.out.shape()[1],
             .affine = epilogue.affine ? epilogue.affine->raw_data() : nullptr,
             .alpha = epilogue.alpha,
             .residual = epilogue.residual ? matrix_view(*epilogue.residual) : MatrixView{},
             .beta = epilogue.beta,
             .relu = epilogue.relu,
             .out = matrix_view(product.out),
             .out_is_chunked =
                 is_chunked(product.out) && (!epilogue.residual || is_chunked(*epilogue.residual))};
  if (tiles.is_mirrored) {
    job.b.data = static_cast<const std::byte*>(job.b.data) +
                 (offsets - 1) * job.offset_stride * itemsize(product.b.dtype());
    job.offset_stride = -job.offset_stride;
  }
  launch_tuned(context,
               {uses_tf32(product) ? "row product, TF32" : "row product", product.a.dtype(), depth,
                job.columns, offsets, pairs},
               path.row_tilings,
               {ceil_div(tiles.target_count, kSlotsPerTile), kSlotsPerTile, job.columns}, job);
}

bool is_integer(const RowProduct& product) { return product.b.dtype() == DType::kInt8; }

TileView tiles_of(const RowLists& lists, const Factor& a) {
  return {.sources = a.list,
          .source_count = lists.count,
          .targets = rows_or_null(lists.other),
          .target_count = lists.count};
}

}  // namespace

void convolve(OnCuda /*on*/, const Context& context, const Plan& plan, Direction direction,
              const RowProduct& product) {
  const Factor a = Factor::of_rows(context, product.a, nullptr, product.a.shape()[0]);
  const TileView tiles = CudaPlan::of(plan).tiles(direction);
  if (is_integer(product)) return multiply_codes(context, tiles, a.view, product);
  multiply_tiles(path_for(product), context, tiles, plan.num_pairs, a.view, product);
}

void multiply_listed(const Path& path, const Context& context, const RowLists& lists,
                     const RowProduct& product) {
  const Factor a = Factor::of_rows(context, product.a, rows_or_null(lists.a), lists.count);
  multiply_tiles(path, context, tiles_of(lists, a), lists.count, a.view, product);
}

void multiply_listed(OnCuda /*on*/, const Context& context, const RowLists& lists,
                     const RowProduct& product) {
  if (!is_integer(product)) return multiply_listed(path_for(product), context, lists, product);
  const Factor a = Factor::of_rows(context, product.a, rows_or_null(lists.a), lists.count);
  multiply_codes(context, tiles_of(lists, a), a.view, product);
}

}  // namespace skerry::conv
