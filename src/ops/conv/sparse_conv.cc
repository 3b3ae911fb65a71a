#include "skerry/sparse_conv.h"

#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/channels.h"
#include "ops/conv/features.h"
#include "ops/conv/kernels.h"
#include "ops/conv/output.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

/// Returns the shape of the result. `Weight` is `Tensor` or `PackedWeight`.
template <class Weight>
Dims check_layer(std::string_view op, const Context& context, const Tensor& features,
                 const Weight& weight, const Rulebook& book) {
  conv::check_features(op, context, features, book);
  Dims shape = book.kernel_size();
  if (weight.shape().size() != shape.size() + 2) {
    fail(op, "weight must have shape [{}, in channels, out channels], got {}",
         fmt::join(shape, ", "), weight.shape());
  }
  shape.push_back(features.shape()[1]);
  shape.push_back(weight.shape().back());
  Arguments(op, context).check_device("weight", weight.device());
  if (weight.dtype() != features.dtype()) {
    fail<TypeError>(op, "weight must be {}, got {}", name_of(features.dtype()),
                    name_of(weight.dtype()));
  }
  if (weight.shape() != shape) fail(op, "weight must have shape {}, got {}", shape, weight.shape());
  return {book.num_outputs(), shape.back()};
}

void convolve(std::string_view op, const Context& context, const Rulebook& book,
              conv::Direction direction, const conv::RowProduct& product) {
  if (product.out.size() == 0) return;
  TensorOperation operation(context.stream(), op,
                            {&product.a, &product.b, if_present(product.epilogue.residual)},
                            {&product.out});
  operation.hold(book.plan());
  visit_platform(context,
                 [&](auto on) { conv::convolve(on, context, *book.plan(), direction, product); });
}

template <class Weight>
Tensor forward(const Context& context, const Tensor& features, const Weight& weight,
               const Rulebook& book, const SparseConvOptions& options) {
  constexpr std::string_view kOp = "sparse_conv";
  const Arguments arguments(kOp, context);
  const Dims shape = check_layer(kOp, context, features, weight, book);
  const DType dtype = features.dtype();
  bool has_affine = false;
  for (const auto& [name, vector] :
       {std::pair{"bias", if_present(options.bias)}, std::pair{"scale", if_present(options.scale)},
        std::pair{"shift", if_present(options.shift)}}) {
    if (vector == nullptr) continue;
    arguments.check(name, *vector, {shape[1]},
                    vector->dtype() == sum_dtype(dtype) ? sum_dtype(dtype) : dtype);
    has_affine = true;
  }
  if (options.residual) arguments.check("residual", *options.residual, shape, dtype);
  if (options.out) arguments.check_out(*options.out, shape, dtype);

  const conv::Output output(context,
                            options.out ? *options.out : Tensor::empty(context, shape, dtype));
  conv::RowProduct product{.a = output.apart(with_dense_rows(context, features)),
                           .b = {},
                           .epilogue = {.relu = options.relu},
                           .allow_tf32 = options.allow_tf32,
                           .out = output.target()};
  if constexpr (std::is_same_v<Weight, PackedWeight>) {
    product.packed = weight.packed().get();
    product.b = product.packed->data;
  } else {
    product.b = output.apart(conv::by_offset(context, weight));
  }
  if (has_affine) product.epilogue.affine = conv::fold_affine(context, options, shape[1], dtype);
  if (options.residual) {
    product.epilogue.residual = output.apart_or_same(with_dense_rows(context, *options.residual));
  }
  convolve(kOp, context, book, conv::Direction::kForward, product);
  return output.finish();
}

}  // namespace

void conv::multiply_rows(const Context& context, const Plan* plan, const RowProduct& product) {
  visit_platform(context, [&](auto on) {
    if (plan == nullptr) return multiply_listed(on, context, {product.out.shape()[0]}, product);
    convolve(on, context, *plan, Direction::kForward, product);
  });
}

Tensor sparse_conv(const Context& context, const Tensor& features, const Tensor& weight,
                   const Rulebook& book, const SparseConvOptions& options) {
  return forward(context, features, weight, book, options);
}

Tensor sparse_conv(const Context& context, const Tensor& features, const PackedWeight& weight,
                   const Rulebook& book, const SparseConvOptions& options) {
  return forward(context, features, weight, book, options);
}

SparseConvGradients sparse_conv_backward(const Context& context, const Tensor& grad_output,
                                         const Tensor& features, const Tensor& weight,
                                         const Rulebook& book,
                                         const SparseConvBackwardOptions& options) {
  constexpr std::string_view kOp = "sparse_conv_backward";
  const Dims shape = check_layer(kOp, context, features, weight, book);
  const DType dtype = features.dtype();
  Arguments(kOp, context).check("grad_output", grad_output, shape, dtype);
  const Tensor grad = with_dense_rows(context, grad_output);

  SparseConvGradients gradients;
  if (options.need_features) {
    gradients.features = Tensor::empty(context, features.shape(), dtype);
    convolve(kOp, context, book, conv::Direction::kBackward,
             {.a = grad,
              .b = conv::by_offset(context, weight),
              .transpose_b = true,
              .allow_tf32 = options.allow_tf32,
              .out = *gradients.features});
  }
  if (options.need_weight) gradients.weight = Tensor::empty(context, weight.shape(), dtype);
  if (gradients.weight && weight.size() > 0) {
    const conv::OuterProduct product{
        .a = with_dense_rows(context, features),
        .b = grad,
        .allow_tf32 = options.allow_tf32,
        .out = gradients.weight->as_strided({weight.size() / shape[1], shape[1]}, {shape[1], 1})};
    TensorOperation operation(context.stream(), kOp, {&product.a, &grad}, {&product.out});
    operation.hold(book.plan());
    visit_platform(context,
                   [&](auto on) { conv::weight_gradient(on, context, *book.plan(), product); });
  }
  if (options.need_bias) {
    const TensorOperation operation(context.stream(), kOp, {&grad}, {});
    gradients.bias = conv::sum_rows(context, grad);
  }
  return gradients;
}

}  // namespace skerry
