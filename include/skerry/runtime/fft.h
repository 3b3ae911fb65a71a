// Discrete Fourier transforms, through KISS FFT and cuFFT.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/runtime/device.h"

namespace skerry {

struct FftLayout {
  Dims sizes;         ///< Of one signal: 1 to 3 axes.
  int64_t batch = 1;  ///< How many signals.

  /// In elements, the batch's first and then each axis's. None means packed, in row-major order.
  Dims signal_strides = {};
  Dims spectrum_strides = {};
};

namespace detail {
struct FftPlanImpl;
}

/// Transforms between signals of `Signal` and their spectra. `Signal` is `float`, `double` or a
/// `std::complex` of either. Of a real signal's spectrum, only the first n / 2 + 1 elements of the
/// last axis are stored.
///
/// Nothing is normalised: `forward` then `inverse` multiplies by the product of the sizes. The
/// input is never written, and may not overlap the output. A plan is a shared handle that any
/// threads and streams of its device may use at once. On a GPU, the last handle to go waits for the
/// device.
template <class Signal>
class SKERRY_API FftPlan {
 public:
  using Complex =
      std::conditional_t<std::is_floating_point_v<Signal>, std::complex<Signal>, Signal>;
  static_assert(std::is_same_v<Complex, std::complex<float>> ||
                std::is_same_v<Complex, std::complex<double>>);

  FftPlan(Device& device, const FftLayout& layout);

  // Declaring these leaves no move, so that a handle is never empty.
  FftPlan(const FftPlan&) = default;
  FftPlan& operator=(const FftPlan&) = default;

  /// Queues spectrum[k] = sum of signal[j] exp(-2 pi i j k / n) along each axis.
  void forward(const Context& context, BufferView<const Signal> signal,
               BufferView<Complex> spectrum) const;

  /// The same with +2 pi i. For real signals, `spectrum` must have the symmetry of one.
  void inverse(const Context& context, BufferView<const Complex> spectrum,
               BufferView<Signal> signal) const;

 private:
  std::shared_ptr<const detail::FftPlanImpl> impl_;
};

}  // namespace skerry
