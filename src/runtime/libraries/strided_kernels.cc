// Device code cannot use std::complex, so these see a complex number as its two parts.
#include "runtime/libraries/strided.h"
#include "skerry/runtime/for_range.h"

namespace skerry::detail {
namespace {

template <class T>
using Real = decltype(std::real(T{}));

template <class T>
struct Copy {
  Strided from;
  Strided to;

  SKERRY_HOST_DEVICE void operator()(int64_t i, const T* source, T* destination) const {
    constexpr int kParts = std::is_floating_point_v<T> ? 1 : 2;
    const auto* in = reinterpret_cast<const Real<T>*>(source + from.offset_of(i));
    auto* out = reinterpret_cast<Real<T>*>(destination + to.offset_of(i));
    for (int part = 0; part < kParts; ++part) out[part] = in[part];
  }
};

template <class T>
struct Scale {
  Strided layout;
  Real<T> real;
  Real<T> imag;

  SKERRY_HOST_DEVICE void operator()(int64_t i, T* elements) const {
    auto* parts = reinterpret_cast<Real<T>*>(elements + layout.offset_of(i));
    const bool zero = real == 0 && imag == 0;
    if constexpr (std::is_floating_point_v<T>) {
      parts[0] = zero ? 0 : real * parts[0];
    } else {
      const Real<T> new_real = zero ? 0 : real * parts[0] - imag * parts[1];
      parts[1] = zero ? 0 : real * parts[1] + imag * parts[0];
      parts[0] = new_real;
    }
  }
};

}  // namespace

template <class T>
void copy_strided(const Stream& stream, std::string_view op, BufferView<const T> source,
                  const Strided& source_layout, BufferView<T> destination,
                  const Strided& destination_layout) {
  for_range(stream, {source_layout.count(), op}, Copy<T>{source_layout, destination_layout}, source,
            destination);
}

template <class T>
void scale_strided(const Stream& stream, std::string_view op, BufferView<T> elements,
                   const Strided& layout, T factor) {
  for_range(stream, {layout.count(), op}, Scale<T>{layout, std::real(factor), std::imag(factor)},
            elements);
}

#define SKERRY_INSTANTIATE_STRIDED(T)                                                              \
  template void copy_strided(const Stream&, std::string_view, BufferView<const T>, const Strided&, \
                             BufferView<T>, const Strided&);                                       \
  template void scale_strided(const Stream&, std::string_view, BufferView<T>, const Strided&, T)

SKERRY_INSTANTIATE_STRIDED(float);
SKERRY_INSTANTIATE_STRIDED(double);
SKERRY_INSTANTIATE_STRIDED(std::complex<float>);
SKERRY_INSTANTIATE_STRIDED(std::complex<double>);

}  // namespace skerry::detail
