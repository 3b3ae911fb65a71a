// Transforms one axis at a time, with its lines shared among threads.
#include <algorithm>
#include <new>
#include <optional>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "runtime/libraries/cpu/line_fft.h"
#include "runtime/libraries/fft.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::detail {
namespace {

/// Enough to pay for waking a thread.
constexpr int64_t kElementsPerPiece = 4096;

/// Transforms the middle axis of [outer, n, inner], in place if `input` is `output`. Between a real
/// and a complex array, the complex one has n / 2 + 1 elements on that axis.
template <class In, class Out>
void transform_axis(const LineFft& fft, FftDirection direction, int64_t outer, int64_t inner,
                    const In* input, Out* output) {
  const int64_t n = fft.size();
  const int64_t in_size = std::is_floating_point_v<Out> ? n / 2 + 1 : n;
  const int64_t out_size = std::is_floating_point_v<In> ? n / 2 + 1 : n;
  // The inverse transform is the forward one between two conjugations.
  const double sign = direction == FftDirection::kForward ? 1 : -1;

  const auto transform_line = [&](LineFft::Worker& worker, const In* from, Out* to) {
    const std::span<LineFft::Complex> line = worker.input();
    for (int64_t j = 0; j < in_size; ++j) {
      line[j] = {std::real(from[j * inner]), sign * std::imag(from[j * inner])};
    }
    for (int64_t j = in_size; j < n; ++j) line[j] = std::conj(line[n - j]);
    const std::span<const LineFft::Complex> result = worker.transform();
    for (int64_t j = 0; j < out_size; ++j) {
      if constexpr (std::is_floating_point_v<Out>) {
        to[j * inner] = static_cast<Out>(result[j].real());
      } else {
        to[j * inner] = Out(LineFft::Complex(result[j].real(), sign * result[j].imag()));
      }
    }
  };

  std::vector<std::optional<LineFft::Worker>> workers(get_num_threads());
  parallel_for(outer * inner, ceil_div(kElementsPerPiece, n), static_cast<int>(workers.size()),
               [&](int64_t begin, int64_t end, int number) {
                 std::optional<LineFft::Worker>& slot = workers[number];
                 LineFft::Worker& worker = slot ? *slot : slot.emplace(fft);
                 for (int64_t line = begin; line < end; ++line) {
                   const int64_t slab = line / inner * inner;
                   transform_line(worker, input + slab * in_size + line % inner,
                                  output + slab * out_size + line % inner);
                 }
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
      for (const int64_t size : shape_.sizes) axes_.emplace_back(size);
    });
    for (size_t axis = 0; axis + 1 < axes_.size(); ++axis) rows_ *= axes_[axis].size();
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
    if (kReal && direction == FftDirection::kInverse) {
      transform_leading_axes(direction, static_cast<Complex*>(input));
      transform_axis(axes_.back(), direction, rows_, 1, static_cast<const Complex*>(input),
                     static_cast<Signal*>(output));
    } else {
      transform_axis(axes_.back(), direction, rows_, 1, static_cast<const Signal*>(input),
                     static_cast<Complex*>(output));
      transform_leading_axes(direction, static_cast<Complex*>(output));
    }
  }

  void transform_leading_axes(FftDirection direction, Complex* spectrum) const {
    int64_t outer = rows_;
    int64_t inner = kReal ? axes_.back().size() / 2 + 1 : axes_.back().size();
    for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); ++axis) {
      outer /= axis->size();
      transform_axis(*axis, direction, outer, inner, spectrum, spectrum);
      inner *= axis->size();
    }
  }

  const FftShape shape_;
  std::vector<LineFft> axes_;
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
