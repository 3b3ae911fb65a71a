// Checks the arguments of a fill. It is apart from the kernels because nvcc cannot compile fmt 9.
#include "skerry/runtime/random.h"

#include <cmath>
#include <string_view>

#include "base/check.h"
#include "runtime/libraries/philox.h"

namespace skerry {
namespace {

template <class T>
void check_aligned(std::string_view op, BufferView<T> out) {
  if (reinterpret_cast<uintptr_t>(out.data()) % alignof(T) != 0) {
    fail(op, "out must be aligned to {} bytes, got {}", alignof(T), fmt::ptr(out.data()));
  }
}

template <class T>
RandomState uniform(const Stream& stream, BufferView<T> out, RandomState state) {
  check_aligned("fill_uniform", out);
  return detail::queue_uniform(stream, out, state);
}

template <class T>
RandomState normal(const Stream& stream, BufferView<T> out, RandomState state, T mean, T stddev) {
  constexpr std::string_view kOp = "fill_normal";
  check_aligned(kOp, out);
  if (!std::isfinite(mean)) fail(kOp, "mean must be finite, got {}", mean);
  if (!std::isfinite(stddev) || stddev < 0) {
    fail(kOp, "stddev must be finite and not negative, got {}", stddev);
  }
  return detail::queue_normal(stream, out, state, mean, stddev);
}

template <class T>
BufferView<T> parts_of(BufferView<std::complex<T>> view) {
  return {reinterpret_cast<T*>(view.data()), 2 * view.size(), view.device()};
}

}  // namespace

RandomState fill_uniform(const Stream& stream, BufferView<uint32_t> out, RandomState state) {
  return uniform(stream, out, state);
}

RandomState fill_uniform(const Stream& stream, BufferView<float> out, RandomState state) {
  return uniform(stream, out, state);
}

RandomState fill_uniform(const Stream& stream, BufferView<double> out, RandomState state) {
  return uniform(stream, out, state);
}

RandomState fill_uniform(const Stream& stream, BufferView<std::complex<float>> out,
                         RandomState state) {
  return uniform(stream, parts_of(out), state);
}

RandomState fill_uniform(const Stream& stream, BufferView<std::complex<double>> out,
                         RandomState state) {
  return uniform(stream, parts_of(out), state);
}

RandomState fill_normal(const Stream& stream, BufferView<float> out, RandomState state, float mean,
                        float stddev) {
  return normal(stream, out, state, mean, stddev);
}

RandomState fill_normal(const Stream& stream, BufferView<double> out, RandomState state,
                        double mean, double stddev) {
  return normal(stream, out, state, mean, stddev);
}

}  // namespace skerry
