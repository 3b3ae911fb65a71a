// Transforms one axis at a time, with its lines shared among threads.
#include <algorithm>
#include <new>
#include <optional>
#include <ranges>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "runtime/libraries/cpu/line_fft.h"
#include "runtime/libraries/cpu/real_fft.h"
#include "runtime/libraries/fft.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::detail {
namespace {

/// Enough to pay for waking a thread.
constexpr int64_t kElementsPerPiece = 4096;

/// Calls `transform_line(worker, line)` for each of `lines`.
template <class TransformLine>
void for_each_line(const LineFft& fft, int64_t lines, TransformLine transform_line) {
  std::vector<std::optional<LineFft::Worker>> workers(get_num_threads());
  parallel_for(lines, ceil_div(kElementsPerPiece, fft.size()), static_cast<int>(workers.size()),
               [&](int64_t begin, int64_t end, int number) {
                 std::optional<LineFft::Worker>& slot = workers[number];
                 LineFft::Worker& worker = slot ? *slot : slot.emplace(fft);
                 for (int64_t line = begin; line < end; ++line) transform_line(worker, line);
               });
}

/// Transforms the middle axis of [outer, n, inner], in place if `input` is `output`.
template <class Complex>
void transform_axis(const LineFft& fft, FftDirection direction, int64_t outer, int64_t inner,
                    const Complex* input, Complex* output) {
  const int64_t n = fft.size();
  // The inverse transform is the forward one between two conjugations.
  const double sign = direction == FftDirection::kForward ? 1 : -1;
  for_each_line(fft, outer * inner, [&](LineFft::Worker& worker, int64_t number) {
    const int64_t first = number / inner * inner * n + number % inner;
    const std::span<LineFft::Complex> line = worker.input();
    for (int64_t j = 0; j < n; ++j)
      line[j] = {input[first + j * inner].real(), sign * input[first + j * inner].imag()};
    const std::span<const LineFft::Complex> result = worker.transform();
    for (int64_t j = 0; j < n; ++j)
      output[first + j * inner] =
          Complex(LineFft::Complex(result[j].real(), sign * result[j].imag()));
  });
}

template <class Work>
void reporting_exhaustion(const FftShape& shape, const Work& work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    fail<MemoryError>("FftPlan", "out of host memory for sizes {}", shape.sizes);
  }
}

template <class Signal>
class CpuFft final : public PackedFft, public std::enable_shared_from_this<CpuFft<Signal>> {
 public:
  explicit CpuFft(const FftShape& shape) : shape_(shape) {
    reporting_exhaustion(shape_, [&] {
      for (size_t axis = 0; axis + 1 < shape_.sizes.size(); ++axis) {
        leading_.emplace_back(shape_.sizes[axis]);
        rows_ *= shape_.sizes[axis];
      }
      last_.emplace(shape_.sizes.back());
    });
  }

  void queue(const Context& context, FftDirection direction, void* input,
             void* output) const override {
    enqueue(context.stream(), [self = this->shared_from_this(), direction, input, output] {
      reporting_exhaustion(self->shape_, [&] { self->run(direction, input, output); });
    });
  }

 private:
  static constexpr bool kReal = std::is_floating_point_v<Signal>;
  using Complex = std::conditional_t<kReal, std::complex<Signal>, Signal>;

  void run(FftDirection direction, void* input, void* output) const {
    const int64_t n = shape_.sizes.back();
    const int64_t bins = kReal ? n / 2 + 1 : n;
    const auto& last = *last_;  // NOLINT(bugprone-unchecked-optional-access): always set.
    const bool is_to_real = kReal && direction == FftDirection::kInverse;
    auto* signal = static_cast<Signal*>(is_to_real ? output : input);
    auto* spectrum = static_cast<Complex*>(is_to_real ? input : output);
    if (is_to_real) transform_leading_axes(direction, spectrum, bins);
    if constexpr (kReal) {
      for_each_line(last.complex(), rows_, [&](LineFft::Worker& worker, int64_t row) {
        if (is_to_real) return last.inverse(worker, spectrum + row * bins, signal + row * n);
        last.forward(worker, signal + row * n, spectrum + row * bins);
      });
    } else {
      transform_axis(last, direction, rows_, 1, signal, spectrum);
    }
    if (!is_to_real) transform_leading_axes(direction, spectrum, bins);
  }

  void transform_leading_axes(FftDirection direction, Complex* spectrum, int64_t inner) const {
    int64_t outer = rows_;
    for (const LineFft& axis : std::views::reverse(leading_)) {
      outer /= axis.size();
      transform_axis(axis, direction, outer, inner, spectrum, spectrum);
      inner *= axis.size();
    }
  }

  const FftShape shape_;
  std::vector<LineFft> leading_;
  std::optional<std::conditional_t<kReal, RealFft, LineFft>> last_;
  int64_t rows_ = shape_.batch;  // The lines along the last axis.
};

}  // namespace

std::shared_ptr<const PackedFft> make_cpu_fft(const FftShape& shape) {
  return visit_dtype<float, double, std::complex<float>, std::complex<double>>(
      shape.signal, [&]<class Signal>() -> std::shared_ptr<const PackedFft> {
        return std::make_shared<CpuFft<Signal>>(shape);
      });
}

}  // namespace skerry::detail
