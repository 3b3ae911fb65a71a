#include "ops/optim/step.h"

#include <utility>

#include "base/math.h"
#include "ops/rows/groups.h"
#include "ops/rows/operands.h"
#include "tensor/layout.h"

namespace skerry {

void PendingStep::apply() {
  if (!queue_) fail("PendingStep.apply", "the step was applied already");
  std::exchange(queue_, nullptr)();
}

namespace optim {
namespace {

/// The elements in an item of a dense step. A GPU wants many items, and a CPU long ones.
int64_t piece_for(const Device& device) { return device == cpu() ? 16384 : 1024; }

void check_gradient(std::string_view op, const Context& context, const Tensor& p,
                    const Tensor& values, const Dims& dense_shape) {
  Arguments(op, context).check_device("g", values.device());
  if (values.dtype() != p.dtype() && values.dtype() != sum_dtype(p.dtype())) {
    fail<TypeError>(op, "g must be {}, got {}", name_of(p.dtype()), name_of(values.dtype()));
  }
  if (dense_shape != p.shape()) fail(op, "g must have shape {}, got {}", p.shape(), dense_shape);
}

}  // namespace

Step::Step(std::string_view op, const Context& context, const Tensor& p, const Gradient& g,
           Walk walk, const MixedPrecision& mixed)
    : op_(op), context_(context), shape_(p.shape()), sums_(sum_dtype(p.dtype())) {
  const Arguments arguments(op, context);
  arguments.check_device("p", p.device());
  check_real(op, "p", p.dtype());
  const auto* sparse = std::get_if<SelectedRows>(&g);
  walks_rows_ = sparse != nullptr || walk == Walk::kRows;
  operands_.size = p.size();
  operands_.width = walks_rows_ ? rows::width_of(p) : piece_for(context.device());
  operands_.items = p.size() > 0 ? ceil_div(p.size(), operands_.width) : 0;

  if (sparse == nullptr) {
    const auto& dense = std::get<Tensor>(g);
    check_gradient(op, context, p, dense, dense.shape());
    gradient_ = packed(context, dense);
  } else {
    check_gradient(op, context, p, sparse->values(), sparse->dense_shape());
    // Into the dtype of the state, so that sums of halves are not rounded to halves.
    const SelectedRows merged = rows::merge_as(op, context, *sparse, sums_);
    gradient_ = rows::as_matrix(context, merged.values());
    if (gradient_.size() == 0) {
      operands_.items = 0;
    } else if (walk == Walk::kAll) {
      scratch_.push_back(rows::places_of_rows(op, context, merged.rows(), merged.height()));
      operands_.places = scratch_.back().data<int32_t>();
    } else {
      read_.push_back(merged.rows());
      operands_.rows = merged.rows().data<int64_t>();
      operands_.items = merged.rows().size();
    }
  }

  operands_.p = matrix_of(add_written("p", p));
  if (mixed.master) {
    if (p.dtype() == sums_) {
      fail<TypeError>(op, "master is for a float16 or bfloat16 p, got {}", name_of(p.dtype()));
    }
    operands_.rounded_p = std::exchange(operands_.p, add_moment("master", *mixed.master));
    operands_.follows = mixed.master_follows;
  }
  add_flags(mixed);
}

void Step::check_scalar(std::string_view name, const Tensor& scalar) const {
  Arguments(op_, context_).check_device(name, scalar.device());
  if (scalar.size() != 1) {
    fail(op_, "{} must have one element, got shape {}", name, scalar.shape());
  }
}

void Step::add_flags(const MixedPrecision& mixed) {
  const auto add_flag = [&](std::string_view name, const Tensor& flag) {
    check_scalar(name, flag);
    read_.push_back(packed(context_, flag));
    return rows::reals_of(read_.back());
  };
  if (const auto& skip = mixed.skip_update) {
    check_dtype<bool, float, double, Float16, BFloat16>(op_, "skip_update", skip->dtype());
    const gather::Reals flag = add_flag("skip_update", *skip);
    if (skip->dtype() == DType::kBool) {
      begin_.skip_flag = flag.as<uint8_t>();
    } else {
      begin_.skip_number = flag;
    }
  }
  if (mixed.grad_scale) {
    check_real(op_, "grad_scale", mixed.grad_scale->dtype());
    begin_.grad_scale = add_flag("grad_scale", *mixed.grad_scale);
  }
  scratch_.push_back(Tensor::empty(context_, {sizeof(Factors)}, DType::kUInt8));
  begin_.factors = static_cast<Factors*>(scratch_.back().mutable_raw_data());
  operands_.factors = begin_.factors;
}

Tensor Step::add_written(std::string_view name, const Tensor& tensor) {
  rows::check_writable(op_, name, tensor);
  for (const Written& other : written_) {
    if (overlap(tensor, other.tensor)) fail(op_, "{} and {} share memory", other.name, name);
  }
  if (overlap(tensor, gradient_)) gradient_ = clone(context_, gradient_);
  const bool fits =
      (tensor.is_contiguous() && is_aligned(tensor)) || (walks_rows_ && rows::is_matrix(tensor));
  written_.push_back(
      {name, tensor, fits ? tensor : Tensor::empty(context_, tensor.shape(), tensor.dtype())});
  return written_.back().working;
}

gather::Matrix Step::matrix_of(const Tensor& tensor) const {
  return walks_rows_ ? rows::matrix_of(tensor) : rows::matrix_of(tensor, operands_.width);
}

gather::Matrix Step::add_moment(std::string_view name, const Tensor& moment) {
  Arguments(op_, context_).check(name, moment, shape_, sums_);
  return matrix_of(add_written(name, moment));
}

gather::Matrix Step::add_row_sums(std::string_view name, const Tensor& sums) {
  Arguments(op_, context_).check(name, sums, {shape_.empty() ? 1 : shape_[0]}, sums_);
  return matrix_of(add_written(name, sums));
}

void Step::add_powers(const Tensor& b1pow, const Tensor& b2pow, double b1, double b2) {
  const auto add_power = [&](std::string_view name, const Tensor& power, double base) {
    check_scalar(name, power);
    check_dtype<float, double>(op_, name, power.dtype());
    if (power.dtype() == DType::kFloat32 && static_cast<float>(base) == 1) {
      fail<TypeError>(op_, "{} must be float64, since float32 rounds {} to 1", name, base);
    }
    if (context_.stream().is_inline()) {  // Elsewhere, reading it would cost a wait.
      const auto value = rows::reals_of(packed(context_, power)).get<double>(0);
      if (!is_decay(value)) {
        fail(op_, "{} must be in [0, 1), and start at {}, got {}", name, base, value);
      }
    }
    return rows::reals_of(add_written(name, power));
  };
  begin_.b1pow = add_power("b1pow", b1pow, b1);
  begin_.b2pow = add_power("b2pow", b2pow, b2);
  begin_.b1 = b1;
  begin_.b2 = b2;
}

void Step::add_counter(const Tensor& step, double b1, double b2) {
  check_scalar("step", step);
  check_dtype<int64_t>(op_, "step", step.dtype());
  begin_.step = add_written("step", step).mutable_data<int64_t>();
  begin_.b1 = b1;
  begin_.b2 = b2;
}

Operands Step::operands(gather::Matrix m, gather::Matrix v) const {
  Operands operands = operands_;
  operands.g = matrix_of(gradient_);
  operands.m = m;
  operands.v = v;
  return operands;
}

SquaresList Step::new_squares(int64_t count) {
  scratch_.push_back(Tensor::empty(context_, {2, count}, DType::kFloat64));
  auto* first = scratch_.back().mutable_data<double>();
  return {first, first + count};
}

void Step::add_job(const Job& job) { add_job(job, operands_.items, operands_.width); }

void Step::add_job(const Job& job, int64_t items, int64_t width) {
  jobs_.emplace_back(gather::Work{op_, sums_, items, width}, job);
}

PendingStep Step::finish() && {
  jobs_.insert(jobs_.begin(), {gather::Work{op_, sums_, 1, 1}, begin_});
  read_.push_back(gradient_);
  return PendingStep([step = std::move(*this)] { step.apply(); });
}

void Step::apply() const {
  if (operands_.items == 0) return;
  const Stream& stream = context_.stream();
  const auto in = [&](size_t i) { return i < read_.size() ? &read_[i] : nullptr; };
  const auto out = [&](size_t i) { return i < written_.size() ? &written_[i].tensor : nullptr; };
  const TensorOperation operation(stream, op_, {in(0), in(1), in(2), in(3)},
                                  {out(0), out(1), out(2), out(3), out(4), out(5)});
  for (const auto& [name, tensor, working] : written_) {
    if (!same_elements(tensor, working)) copy_elements(stream, tensor, working);
  }
  visit_platform(context_, [&](auto on) {
    for (const auto& [work, job] : jobs_) launch(on, context_, work, job);
  });
  for (const auto& [name, tensor, working] : written_) {
    if (!same_elements(tensor, working)) copy_elements(stream, working, tensor);
  }
}

}  // namespace optim
}  // namespace skerry
