#include "skerry/conv/sparse_conv.h"

#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/affine.h"
#include "ops/conv/features.h"
#include "ops/conv/kernels.h"
#include "ops/conv/moments.h"
#include "ops/conv/output.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/reductions.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

/// Returns the shape of the result. `Weight` is `Tensor` or `PackedWeight`.
template <class Weight>
Dims check_layer(std::string_view op, const Context& context, const Tensor& features,
                 const Weight& weight, const Rulebook& book, int64_t groups) {
  conv::check_features(op, context, features, book);
  Dims shape = book.kernel_size();
  if (weight.shape().size() != shape.size() + 2) {
    fail(op, "weight must have shape [{}, in channels, out channels], got {}",
         fmt::join(shape, ", "), weight.shape());
  }
  if (groups < 1 || features.shape()[1] % groups != 0 || weight.shape().back() % groups != 0) {
    fail(op, "groups must divide the {} input and the {} output channels, got {}",
         features.shape()[1], weight.shape().back(), groups);
  }
  shape.push_back(features.shape()[1] / groups);
  shape.push_back(weight.shape().back());
  Arguments(op, context).check_device("weight", weight.device());
  if (weight.dtype() != features.dtype()) {
    fail<TypeError>(op, "weight must be {}, got {}", name_of(features.dtype()),
                    name_of(weight.dtype()));
  }
  if (weight.shape() != shape) fail(op, "weight must have shape {}, got {}", shape, weight.shape());
  return {book.num_outputs(), shape.back()};
}

/// One of `groups` equal parts of the last axis.
Tensor group_of(const Tensor& tensor, int64_t group, int64_t groups) {
  const int64_t width = tensor.shape().back() / groups;
  return groups == 1 ? tensor : tensor.slice(-1, {group * width, (group + 1) * width});
}

bool is_depthwise(const Tensor& a, const Tensor& out, int64_t groups) {
  return groups > 1 && a.shape()[1] == groups && out.shape()[1] == groups;
}

void convolve(std::string_view op, const Context& context, const Rulebook& book,
              conv::Direction direction, const conv::RowProduct& product, int64_t groups) {
  if (product.out.size() == 0) return;
  const conv::Plan& plan = *book.plan();
  const conv::Epilogue& epilogue = product.epilogue;
  TensorOperation operation(context.stream(), op,
                            {&product.a, &product.b, if_present(epilogue.residual)},
                            {&product.out});
  operation.hold(book.plan());
  if (is_depthwise(product.a, product.out, groups)) {
    const Tensor weight = with_dense_rows(context, product.b.select(1, 0));
    return conv::sum_channels(context, plan, direction, {product.a, weight, epilogue, product.out});
  }
  for (int64_t group = 0; group < groups; ++group) {
    conv::RowProduct part = product;
    if (groups > 1) {
      part.a = group_of(product.a, group, groups);
      part.b = conv::by_offset(context, group_of(product.b, group, groups));
      part.out = group_of(product.out, group, groups);
      if (epilogue.affine)
        part.epilogue.affine = packed(context, group_of(*epilogue.affine, group, groups));
      if (epilogue.residual) part.epilogue.residual = group_of(*epilogue.residual, group, groups);
    }
    visit_platform(context, [&](auto on) { conv::convolve(on, context, plan, direction, part); });
  }
}

Tensor convolve_and_measure(std::string_view op, const Context& context, const Rulebook& book,
                            conv::RowProduct product, int64_t groups) {
  const conv::Moments moments(context, product.out, book.plan()->out.sites->rows.data());
  const auto measure = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
    moments.measure(row, rows, column, columns);
  };
  const bool by_tile = context.stream().is_inline() && groups == 1;
  if (by_tile) product.after_tile = measure;
  convolve(op, context, book, conv::Direction::kForward, product, groups);
  TensorOperation operation(context.stream(), op, {&product.out}, {});
  operation.hold(book.plan());
  if (!by_tile) moments.measure();
  return moments.finish();
}

Tensor weight_gradient(std::string_view op, const Context& context, const Rulebook& book,
                       const Tensor& features, const Tensor& grad, const Dims& shape,
                       const SparseConvBackwardOptions& options) {
  const int64_t groups = options.groups;
  const conv::Plan& plan = *book.plan();
  Tensor result = Tensor::empty(context, shape, features.dtype());
  if (result.size() == 0) return result;
  TensorOperation operation(context.stream(), op, {&features, &grad}, {&result});
  operation.hold(book.plan());
  if (is_depthwise(features, grad, groups)) {
    const Tensor parts = visit_platform(context, [&](auto on) {
      return conv::channel_products(on, context, plan, features, grad);
    });
    return astype(context, sum(context, parts, {.axis = Dims{0}}), features.dtype()).reshape(shape);
  }
  const Tensor matrix = result.reshape({-1, shape.back()});
  for (int64_t group = 0; group < groups; ++group) {
    const conv::OuterProduct product{.a = group_of(features, group, groups),
                                     .b = group_of(grad, group, groups),
                                     .allow_tf32 = options.allow_tf32,
                                     .out = group_of(matrix, group, groups)};
    visit_platform(context, [&](auto on) { conv::weight_gradient(on, context, plan, product); });
  }
  return result;
}

template <class Weight>
Tensor forward(const Context& context, const Tensor& features, const Weight& weight,
               const Rulebook& book, const SparseConvOptions& options, Tensor* moments = nullptr) {
  constexpr std::string_view kOp = "sparse_conv";
  const Arguments arguments(kOp, context);
  const Dims shape = check_layer(kOp, context, features, weight, book, options.groups);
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
  if (moments != nullptr) {
    *moments = convolve_and_measure(kOp, context, book, product, options.groups);
  } else {
    convolve(kOp, context, book, conv::Direction::kForward, product, options.groups);
  }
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
  // Its strips do not end where groups do.
  if (options.groups != 1) return forward(context, features, weight.unpack(context), book, options);
  return forward(context, features, weight, book, options);
}

MeasuredFeatures sparse_conv_with_moments(const Context& context, const Tensor& features,
                                          const Tensor& weight, const Rulebook& book,
                                          const SparseConvOptions& options) {
  MeasuredFeatures result;
  result.features = forward(context, features, weight, book, options, &result.moments);
  return result;
}

SparseConvGradients sparse_conv_backward(const Context& context, const Tensor& grad_output,
                                         const Tensor& features, const Tensor& weight,
                                         const Rulebook& book,
                                         const SparseConvBackwardOptions& options) {
  constexpr std::string_view kOp = "sparse_conv_backward";
  const Dims shape = check_layer(kOp, context, features, weight, book, options.groups);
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
              .out = *gradients.features},
             options.groups);
  }
  if (options.need_weight) {
    gradients.weight = weight_gradient(kOp, context, book, with_dense_rows(context, features), grad,
                                       weight.shape(), options);
  }
  if (options.need_bias) {
    const TensorOperation operation(context.stream(), kOp, {&grad}, {});
    gradients.bias = sum(context, grad, {.axis = Dims{0}});
  }
  return gradients;
}

}  // namespace skerry
