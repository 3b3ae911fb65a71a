#include "network/ops/stages.h"

#include <algorithm>
#include <utility>

#include "network/run/setup.h"

namespace skerry::nn {

void AffineTensors::check(const Operands& operands, int64_t channels) const {
  for (const auto* tensor : {&scale, &shift, &mean, &variance})
    operands.check_vector(*tensor, channels);
}

Affine AffineTensors::read(const Setup& setup) const {
  const auto values = [&](const std::optional<TensorInfo>& tensor) {
    return tensor ? setup.tensors.values(tensor->name) : Values();
  };
  if (!mean) return {values(scale), values(shift)};
  return Affine::of_batch_norm(values(mean), values(variance), epsilon, values(scale),
                               values(shift));
}

std::optional<Stages> Stages::then(const Stages& next) const {
  const bool has_function = next.function != rowwise::Function::kIdentity;
  if (quantize || ((has_function || !next.affines.empty()) && !is_affine())) return {};
  Stages both = *this;
  both.affines.insert(both.affines.end(), next.affines.begin(), next.affines.end());
  if (has_function) {
    both.function = next.function;
    both.a = next.a;
    both.b = next.b;
  }
  both.relu |= next.relu;
  both.quantize = next.quantize;
  return both;
}

RowsType Stages::result_type(const Operands& operands, ValueId on, int64_t channels) const {
  for (const AffineTensors& affine : affines) affine.check(operands, channels);
  if (!quantize) return {on, channels};
  operands.check_shape(quantize->scale, {channels});
  return {on, channels, quantize->is_signed ? DType::kInt8 : DType::kUInt8, {quantize->scale.name}};
}

DeviceStages::DeviceStages(const Setup& setup, const Stages& stages, int64_t channels,
                           const Affine& first, const Affine::Values& y_scale)
    : sum_dtype_(sum_dtype(setup.feature_dtype)), stages_(stages), y_scale_(setup.upload(y_scale)) {
  if (!first.scale.empty() || !first.shift.empty() || !stages.affines.empty()) {
    Affine all = first.then({}, channels);
    for (const AffineTensors& next : stages.affines) all = all.then(next.read(setup), channels);
    scales_ = all.scale;
    all.scale.insert(all.scale.end(), all.shift.begin(), all.shift.end());
    affine_ = setup.upload(all.scale, {2, channels});
  }
  if (!stages.quantize) return;
  Values factors = setup.tensors.values(stages.quantize->scale.name);
  const auto is_usable = [](double scale) { return scale >= 0x1p-100 && scale <= 0x1p100; };
  if (!std::ranges::all_of(factors, is_usable))
    setup.operands.fail("the scales in '{}' must be from 2^-100 to 2^100",
                        stages.quantize->scale.name);
  for (double& factor : factors) factor = 1 / factor;
  out_factor_ = setup.upload(factors);
}

conv::Epilogue DeviceStages::epilogue(std::optional<Tensor> residual) const {
  return {.affine = affine_,
          .residual = std::move(residual),
          .relu = stages_.relu,
          .residual_scale = y_scale_,
          .out_factor = out_factor_};
}

template <class Sum>
rowwise::MapJob<Sum> DeviceStages::job(const rowwise::RowsView& x, const rowwise::RowsView& y,
                                       const Tensor& out) const {
  const auto vector = [](const std::optional<Tensor>& given) {
    return given ? given->data<Sum>() : nullptr;
  };
  const int64_t columns = out.shape()[1];
  return {.rows = out.shape()[0],
          .columns = columns,
          .x = x,
          .y = y,
          .out = rowwise::RowsView::of(out),
          .scale = vector(affine_),
          .shift = affine_ ? vector(affine_) + columns : nullptr,
          .y_scale = vector(y_scale_),
          .out_factor = vector(out_factor_),
          .function = stages_.function,
          .a = static_cast<Sum>(stages_.a),
          .b = static_cast<Sum>(stages_.b),
          .relu = stages_.relu};
}

void DeviceStages::map(const Context& context, const rowwise::RowsView& x,
                       const rowwise::RowsView& y, const Tensor& out,
                       const rowwise::MapOverflows& overflows) const {
  visit_dtype<float, double>(
      sum_dtype_, [&]<class Sum>() { rowwise::map_rows(context, job<Sum>(x, y, out), overflows); });
}

void DeviceStages::map_standardised(const Context& context, double epsilon, const Tensor& x,
                                    const rowwise::RowsView& y, const Tensor& out,
                                    const rowwise::MapOverflows& overflows) const {
  visit_dtype<float, double>(sum_dtype_, [&]<class Sum>() {
    rowwise::MapJob<Sum> own = job<Sum>(rowwise::RowsView::of(x), y, out);
    own.epsilon = static_cast<Sum>(epsilon);
    rowwise::map_rows(context, own, overflows);
  });
}

void DeviceStages::map_part(const conv::RealPart& part, const Tensor& out) const {
  rowwise::MapJob<float> own = job<float>({part.values, part.stride}, {}, out);
  own.out.data = static_cast<std::byte*>(own.out.data) +
                 (part.row * own.out.stride + part.column) * itemsize(out.dtype());
  for (const float** vector : {&own.scale, &own.shift, &own.out_factor}) {
    if (*vector != nullptr) *vector += part.column;
  }
  rowwise::map_part(own, 0, part.rows, 0, part.columns, {.out = part.excess});
  for (Excess& excess : *part.excess) {
    excess.row += static_cast<int32_t>(part.row);
    excess.column += static_cast<int32_t>(part.column);
  }
}

void DeviceStages::map_part(const Tensor& out, int64_t row, int64_t rows, int64_t column,
                            int64_t columns) const {
  visit_dtype<float, double>(sum_dtype_, [&]<class Sum>() {
    rowwise::map_part(job<Sum>(rowwise::RowsView::of(out), {}, out), row, rows, column, columns);
  });
}

}  // namespace skerry::nn
