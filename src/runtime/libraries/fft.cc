// Checks transforms once for all devices, and packs the arrays that a back end cannot take as they
// are.
#include "skerry/runtime/fft.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/check.h"
#include "base/math.h"
#include "runtime/libraries/fft.h"
#include "runtime/libraries/strided.h"
#include "runtime/overlap.h"
#include "skerry/runtime/operation.h"

namespace skerry {

struct detail::FftPlanImpl {
  Device* device;
  Strided signal;
  Strided spectrum;
  std::shared_ptr<const PackedFft> packed_fft;  // Null for an empty batch.
};

namespace {

using detail::FftDirection;
using detail::Strided;

constexpr std::string_view kPlan = "FftPlan";

void check_sizes(const FftLayout& layout) {
  constexpr int64_t kMaxSize = std::numeric_limits<int>::max();
  if (layout.sizes.empty() || layout.sizes.size() > 3) {
    fail(kPlan, "sizes must have 1 to 3 axes, got {}", layout.sizes);
  }
  if (std::ranges::min(layout.sizes) < 1 || std::ranges::max(layout.sizes) > kMaxSize) {
    fail(kPlan, "sizes must be from 1 to {}, got {}", kMaxSize, layout.sizes);
  }
  if (layout.batch < 0) fail(kPlan, "batch must not be negative, got {}", layout.batch);
  const auto signal_bytes = checked_product(layout.sizes, sizeof(std::complex<double>));
  if (!signal_bytes || !checked_product(std::array{layout.batch}, *signal_bytes)) {
    fail(kPlan, "a batch of {} with sizes {} is more than 64 bits can count", layout.batch,
         layout.sizes);
  }
}

Strided checked_layout(std::string_view argument, int64_t batch, const Dims& sizes,
                       const Dims& strides) {
  Strided layout{{batch, 1, 1, 1}, {}};
  std::ranges::copy_backward(sizes, std::end(layout.sizes));
  if (strides.empty()) return detail::packed(layout);
  if (strides.size() != sizes.size() + 1 || std::ranges::min(strides) < 0) {
    fail(kPlan, "{} must be {} strides, the batch's first and none negative, got {}", argument,
         sizes.size() + 1, strides);
  }
  layout.strides[0] = strides[0];
  std::copy_backward(strides.begin() + 1, strides.end(), std::end(layout.strides));
  return layout;
}

template <class T>
struct Operand {
  std::string_view name;
  BufferView<T> view;
  const Strided& layout;

  /// cuFFT loads even real numbers in pairs.
  bool suits_back_end() const {
    constexpr size_t kComplexBytes = 2 * sizeof(decltype(std::real(T{})));
    return detail::is_packed(layout) &&
           reinterpret_cast<uintptr_t>(view.data()) % kComplexBytes == 0;
  }
};

template <class In, class Out>
void transform(const detail::FftPlanImpl& plan, const Context& context, FftDirection direction,
               Operand<const In> input, Operand<Out> output) {
  const std::string_view op =
      direction == FftDirection::kForward ? "FftPlan.forward" : "FftPlan.inverse";
  const Stream& stream = context.stream();
  if (stream.device() != *plan.device) {
    fail(op, "the plan is for {}, but stream '{}' is on {}", plan.device->name(), stream.name(),
         stream.device().name());
  }
  input.view = detail::spanned(stream, op, input.name, input.layout, input.view);
  output.view = detail::spanned(stream, op, output.name, output.layout, output.view);
  detail::check_distinct(op, output.name, output.layout);
  if (overlap(input.view.as_bytes(), output.view.as_bytes())) {
    fail(op, "{} overlaps {}", output.name, input.name);
  }
  if (plan.packed_fft == nullptr) return;

  const bool stage_input = std::is_floating_point_v<Out> || !input.suits_back_end();
  const bool stage_output = !output.suits_back_end();
  Buffer<In> staged_input(context, stage_input ? input.layout.count() : 0);
  Buffer<Out> staged_output(context, stage_output ? output.layout.count() : 0);
  if (stage_input) {
    detail::copy_strided(stream, op, input.view, input.layout, staged_input.view(),
                         detail::packed(input.layout));
  }
  const BufferView<const In> from = stage_input ? staged_input.const_view() : input.view;
  const BufferView<Out> to = stage_output ? staged_output.view() : output.view;
  {
    const Operation operation(stream, op, std::array{access_of(from), access_of(to)});
    plan.packed_fft->queue(context, direction, const_cast<In*>(from.data()), to.data());
  }
  if (stage_output) {
    detail::copy_strided(stream, op, to.as_const(), detail::packed(output.layout), output.view,
                         output.layout);
  }
}

std::shared_ptr<const detail::FftPlanImpl> make_plan(Device& device, DType signal,
                                                     const FftLayout& layout) {
  check_sizes(layout);
  const detail::FftShape shape{signal, layout.sizes, layout.batch};
  Dims spectrum_sizes = layout.sizes;
  if (shape.is_real()) spectrum_sizes.back() = spectrum_sizes.back() / 2 + 1;
  detail::FftPlanImpl plan{
      &device, checked_layout("signal_strides", layout.batch, layout.sizes, layout.signal_strides),
      checked_layout("spectrum_strides", layout.batch, spectrum_sizes, layout.spectrum_strides),
      nullptr};
  if (layout.batch > 0) {
    plan.packed_fft = device.type() == DeviceType::kCpu ? detail::make_cpu_fft(shape)
                                                        : detail::make_cuda_fft(device, shape);
  }
  return std::make_shared<detail::FftPlanImpl>(std::move(plan));
}

}  // namespace

template <class Signal>
FftPlan<Signal>::FftPlan(Device& device, const FftLayout& layout)
    : impl_(make_plan(device, dtype_of<Signal>(), layout)) {}

template <class Signal>
void FftPlan<Signal>::forward(const Context& context, BufferView<const Signal> signal,
                              BufferView<Complex> spectrum) const {
  transform<Signal, Complex>(*impl_, context, FftDirection::kForward,
                             {"signal", signal, impl_->signal},
                             {"spectrum", spectrum, impl_->spectrum});
}

template <class Signal>
void FftPlan<Signal>::inverse(const Context& context, BufferView<const Complex> spectrum,
                              BufferView<Signal> signal) const {
  transform<Complex, Signal>(*impl_, context, FftDirection::kInverse,
                             {"spectrum", spectrum, impl_->spectrum},
                             {"signal", signal, impl_->signal});
}

template class FftPlan<float>;
template class FftPlan<double>;
template class FftPlan<std::complex<float>>;
template class FftPlan<std::complex<double>>;

}  // namespace skerry
