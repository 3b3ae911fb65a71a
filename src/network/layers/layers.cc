#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "network/layers/parameters.h"
#include "ops/conv/plan.h"
#include "skerry/nn.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

using conv::Geometry;

/// A pointwise layer needs no key, and TRELLIS gives it that of a wider kernel.
bool has_key(const SparseConvSpec& spec) { return !spec.key.empty() && !is_pointwise(spec); }

bool keeps_sites(const SparseConvSpec& spec) {
  return spec.kind == ConvKind::kSubmanifold || is_pointwise(spec);
}

Geometry geometry_of(std::string_view op, const SparseConvSpec& spec, const Dims& shape) {
  if (keeps_sites(spec)) return Geometry::submanifold(op, shape, spec.kernel_size, spec.dilation);
  if (spec.kind == ConvKind::kRegular) {
    return Geometry::regular(op, shape, spec.kernel_size, spec.stride, spec.padding, spec.dilation);
  }
  return Geometry::transposed(op, shape, spec.kernel_size, spec.stride, spec.padding, spec.dilation,
                              0);
}

bool same_window(const Geometry& a, const Geometry& b) {
  using std::ranges::equal;
  return a.kind == b.kind && equal(a.kernel, b.kernel) && equal(a.stride, b.stride) &&
         equal(a.padding, b.padding) && equal(a.dilation, b.dilation);
}

Rulebook build(const Context& context, const SparseConvSpec& spec, const SparseTensor& input) {
  if (keeps_sites(spec)) {
    return Rulebook::submanifold(context, input.coords, input.shape, spec.kernel_size,
                                 spec.dilation);
  }
  if (spec.kind == ConvKind::kRegular) {
    return Rulebook::regular(context, input.coords, input.shape, spec.kernel_size, spec.stride,
                             spec.padding, spec.dilation);
  }
  return Rulebook::transposed(context, input.coords, input.shape, spec.kernel_size, spec.stride,
                              spec.padding, spec.dilation);
}

}  // namespace

SparseConv::SparseConv(const Context& context, const Weights& weights, std::string name,
                       SparseConvSpec spec)
    : name_(std::move(name)), spec_(std::move(spec)) {
  check_real(name_, "dtype", spec_.dtype);
  if (spec_.in_channels < 1 || spec_.out_channels < 1) {
    fail(name_, "in_channels and out_channels must be positive, got {} and {}", spec_.in_channels,
         spec_.out_channels);
  }
  if (spec_.kind == ConvKind::kInverse && spec_.key.empty()) {
    fail(name_, "an inverse layer needs the key of the layer that it undoes");
  }
  weight_.emplace(context, load_weight(context, weights, name_, spec_));
  options_ = load_options(context, weights, name_, spec_);
  context.stream().synchronize();
}

Rulebook SparseConv::rulebook(const Context& context, const SparseTensor& input) const {
  if (input.shape.size() != spec_.kernel_size.size()) {
    fail(name_, "kernel_size is {}, so shape must have as many axes, got {}", spec_.kernel_size,
         input.shape);
  }
  const bool is_inverse = spec_.kind == ConvKind::kInverse;
  const auto found = has_key(spec_) ? input.rulebooks.find(spec_.key) : input.rulebooks.end();
  if (found == input.rulebooks.end()) {
    if (is_inverse) fail(name_, "no earlier layer has the key '{}'", spec_.key);
    return build(context, spec_, input);
  }

  const Rulebook& book = found->second;
  if (is_inverse ? book.kernel_size() != spec_.kernel_size
                 : !same_window(book.plan()->geometry, geometry_of(name_, spec_, input.shape))) {
    fail(name_,
         "the key '{}' belongs to a layer of another kind, kernel, stride, padding or dilation",
         spec_.key);
  }
  const conv::Side& side = is_inverse ? book.plan()->out : book.plan()->in;
  if (side.shape != input.shape || side.coords.shape() != input.coords.shape()) {
    fail(name_, "the key '{}' is for coords {} in a grid of {}, got {} in {}", spec_.key,
         side.coords.shape(), side.shape, input.coords.shape(), input.shape);
  }
  return is_inverse ? book.inverse(context) : book;
}

SparseTensor SparseConv::operator()(const Context& context, const SparseTensor& input,
                                    const std::optional<Tensor>& residual) const {
  const Arguments arguments(name_, context);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructor sets it.
  const PackedWeight& weight = weight_.value();
  arguments.check_device("the layer", weight.device());
  const Rulebook book = rulebook(context, input);
  arguments.check("features", input.features, {book.num_inputs(), spec_.in_channels}, spec_.dtype);
  if (residual)
    arguments.check("residual", *residual, {book.num_outputs(), spec_.out_channels}, spec_.dtype);

  SparseConvOptions options = options_;
  options.residual = residual;
  SparseTensor output{sparse_conv(context, input.features, weight, book, options),
                      book.out_coords(), book.out_shape(), input.rulebooks};
  if (has_key(spec_)) output.rulebooks.try_emplace(spec_.key, book);
  return output;
}

SparseTensor concatenate(const Context& context, const std::vector<SparseTensor>& parts) {
  constexpr std::string_view kOp = "concatenate";
  if (parts.empty()) fail(kOp, "parts must not be empty");
  const Arguments arguments(kOp, context);
  SparseTensor joined = parts[0];
  int64_t channels = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string name = fmt::format("parts[{}].features", i);
    const Tensor& features = parts[i].features;
    arguments.check(name, features, 2);
    arguments.check(name, features, {joined.features.shape()[0], features.shape()[1]},
                    joined.features.dtype());
    if (parts[i].shape != joined.shape)
      fail(kOp, "parts[{}].shape must be {}, got {}", i, joined.shape, parts[i].shape);
    if (__builtin_add_overflow(channels, features.shape()[1], &channels))
      fail(kOp, "the parts have 2^63 channels or more");
    joined.rulebooks.insert(parts[i].rulebooks.begin(), parts[i].rulebooks.end());
  }
  joined.features =
      Tensor::empty(context, {joined.features.shape()[0], channels}, joined.features.dtype());
  int64_t first = 0;
  for (const SparseTensor& part : parts) {
    const int64_t last = first + part.features.shape()[1];
    copy_elements(context.stream(), part.features, joined.features.slice(1, {first, last}));
    first = last;
  }
  return joined;
}

}  // namespace skerry::nn
