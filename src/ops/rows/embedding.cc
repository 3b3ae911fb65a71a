#include "skerry/rows/embedding.h"

#include "base/math.h"
#include "ops/rows/bags.h"
#include "ops/rows/groups.h"
#include "ops/rows/operands.h"

namespace skerry {
namespace {

rows::Terms lookups(const Tensor& table, const Tensor& ids, int64_t padding = -1) {
  return {.source = rows::matrix_of(table),
          .width = table.shape()[1],
          .count = ids.size(),
          .rows = rows::indices_of(ids),
          .skipped = padding};
}

Tensor checked_codes(std::string_view op, const Context& context, const Tensor& weight) {
  Arguments(op, context).check("weight", weight, 2);
  if (weight.shape()[1] <= rows::kCodingBytes) {
    fail<TypeError>(op,
                    "a uint8 weight must have 8-bit rows, each with {} more bytes for its scale "
                    "and offset, got shape {}",
                    rows::kCodingBytes, weight.shape());
  }
  return with_dense_rows(context, weight);
}

void check_bag_count(std::string_view op, const Tensor& grad, const rows::Bags& bags) {
  if (grad.shape()[0] != bags.segments().count) {
    fail(op, "grad_output must have a row for each of the {} bags, got shape {}",
         bags.segments().count, grad.shape());
  }
}

}  // namespace

Tensor embedding(const Context& context, const Tensor& ids, const Tensor& weight) {
  constexpr std::string_view kOp = "embedding";
  const Tensor list = rows::checked_indices(kOp, context, "ids", ids);
  const Tensor table = rows::checked_matrix(kOp, context, "weight", weight);
  rows::check_range(kOp, context, "ids", list, table.shape()[0]);
  const int64_t width = table.shape()[1];
  Dims shape = ids.shape();
  shape.push_back(width);
  Tensor out = Tensor::empty(context, shape, table.dtype());
  const TensorOperation operation(context.stream(), kOp, {&list, &table}, {&out});
  rows::launch(context, {kOp, table.dtype(), list.size(), width},
               rows::CopyRows{lookups(table, list), rows::matrix_of(out, width)});
  return out;
}

SelectedRows embedding_backward(const Context& context, const Tensor& grad_output,
                                const Tensor& ids, int64_t height,
                                const EmbeddingOptions& options) {
  constexpr std::string_view kOp = "embedding_backward";
  const Tensor list = rows::checked_indices(kOp, context, "ids", ids);
  const int64_t padding = rows::padding_row(kOp, options.padding_idx, height);
  const Dims& shape = grad_output.shape();
  Arguments(kOp, context).check("grad_output", grad_output, ids.ndim() + 1);
  check_real(kOp, "grad_output", grad_output.dtype());
  if (Dims(shape.begin(), shape.end() - 1) != ids.shape()) {
    fail(kOp, "grad_output must have a row for each of the ids, of shape {}, got shape {}",
         ids.shape(), shape);
  }
  rows::check_range(kOp, context, "ids", list, height);
  const Tensor grad = packed(context, grad_output);
  const TensorOperation operation(context.stream(), kOp, {&grad}, {});
  const int64_t width = shape.back();
  return rows::Groups(kOp, context, list, height, padding)
      .sum({rows::matrix_of(grad, width), width, list.size()}, {width}, grad.dtype(),
           options.scale_grad_by_freq);
}

Tensor embedding_bag(const Context& context, const Tensor& ids, const Tensor& weight,
                     const EmbeddingBagOptions& options, const std::optional<Tensor>& out) {
  constexpr std::string_view kOp = "embedding_bag";
  const bool is_coded = weight.dtype() == DType::kUInt8;
  const Tensor table = is_coded ? checked_codes(kOp, context, weight)
                                : rows::checked_matrix(kOp, context, "weight", weight);
  const DType dtype = is_coded ? DType::kFloat32 : table.dtype();
  const int64_t width = table.shape()[1] - (is_coded ? rows::kCodingBytes : 0);
  const rows::Bags bags(kOp, context, ids, table.shape()[0], sum_dtype(dtype), options);
  const Tensor weights = bags.given_weights();
  const Dims shape{bags.segments().count, width};
  if (out) Arguments(kOp, context).check_out(*out, shape, dtype);
  const bool is_direct = out && has_dense_rows(*out) && !overlap(*out, table) &&
                         !overlap(*out, bags.ids()) && !overlap(*out, weights);
  Tensor sums = is_direct ? out->on(context.stream()) : Tensor::empty(context, shape, dtype);
  const TensorOperation operation(context.stream(), kOp, {&bags.ids(), &table, &weights}, {&sums});
  rows::Terms terms = lookups(table, bags.ids(), bags.padding());
  terms.width = width;
  terms.weights = weights.raw_data();
  rows::sum_segments(kOp, context, terms, bags.segments(),
                     {.out = rows::matrix_of(sums),
                      .mean = options.mode == BagMode::kMean,
                      .counts = bags.counts()});
  if (!out || is_direct) return sums;
  copy_elements(context.stream(), sums, *out);
  return out->on(context.stream());
}

SelectedRows embedding_bag_backward(const Context& context, const Tensor& grad_output,
                                    const Tensor& ids, int64_t height,
                                    const EmbeddingBagOptions& options) {
  constexpr std::string_view kOp = "embedding_bag_backward";
  const Tensor grad = rows::checked_matrix(kOp, context, "grad_output", grad_output);
  const rows::Bags bags(kOp, context, ids, height, sum_dtype(grad.dtype()), options);
  check_bag_count(kOp, grad, bags);
  const Buffer<int32_t> owners = bags.owners();
  const Tensor weights =
      options.mode == BagMode::kMean ? bags.mean_weights(owners) : bags.given_weights();
  const TensorOperation operation(context.stream(), kOp, {&grad, &weights}, {});
  const int64_t width = grad.shape()[1];
  return rows::Groups(kOp, context, bags.ids(), height, bags.padding())
      .sum({rows::matrix_of(grad), width, ids.size(), owners.data(), weights.raw_data()}, {width},
           grad.dtype(), options.scale_grad_by_freq);
}

Tensor per_sample_weights_backward(const Context& context, const Tensor& grad_output,
                                   const Tensor& ids, const Tensor& weight,
                                   const EmbeddingBagOptions& options) {
  constexpr std::string_view kOp = "per_sample_weights_backward";
  if (!options.per_sample_weights) fail(kOp, "per_sample_weights is missing");
  const Tensor table = rows::checked_matrix(kOp, context, "weight", weight);
  const rows::Bags bags(kOp, context, ids, table.shape()[0], sum_dtype(table.dtype()), options);
  const int64_t width = table.shape()[1];
  Arguments(kOp, context)
      .check("grad_output", grad_output, {bags.segments().count, width}, table.dtype());
  const Tensor grad = with_dense_rows(context, grad_output);
  const Buffer<int32_t> owners = bags.owners();
  Tensor out = Tensor::empty(context, ids.shape(), options.per_sample_weights->dtype());
  const TensorOperation operation(context.stream(), kOp, {&bags.ids(), &table, &grad}, {&out});
  rows::launch(
      context,
      {kOp, table.dtype(), ceil_div(ids.size(), gather::kAbreast), width, gather::kAbreast},
      rows::DotRows{lookups(table, bags.ids(), bags.padding()), rows::matrix_of(grad),
                    owners.data(), rows::reals_of(out)});
  return out;
}

}  // namespace skerry
