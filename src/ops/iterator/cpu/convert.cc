// The one place on the CPU with a loop for each pair of dtypes. Halves go by way of float.
#include <algorithm>
#include <complex>
#include <cstring>

#include "ops/iterator/convert.h"
#include "ops/iterator/cpu/loops.h"
#include "ops/iterator/elements.h"
#include "simd/arrays.h"
#include "skerry/dense/promotion.h"

namespace skerry::dense {
namespace {

template <class From, class To>
void convert_each(const From* source, To* target, int64_t count) {
  SKERRY_INDEPENDENT_LOOP
  for (int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
}

/// The casts that data commonly takes on its way to arithmetic get the widest vectors.
template <class From, class To>
auto conversion() -> void (*)(const From*, To*, int64_t) {
  if constexpr (std::is_arithmetic_v<From> && std::is_floating_point_v<To>) {
    return widest<&convert_each<From, To>, To>();
  } else {
    return convert_each<From, To>;
  }
}

void convert_through_float(DType from, const std::byte* source, DType to, std::byte* target,
                           int64_t count) {
  constexpr int64_t kBlock = 512;
  float block[kBlock];
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t size = std::min(kBlock, count - done);
    convert_array(from, source + done * itemsize(from), DType::kFloat32, block, size);
    convert_array(DType::kFloat32, block, to, target + done * itemsize(to), size);
  }
}

struct Cast {
  DType from;
  DType to;
};

void cast_loop(const void* function, std::byte* const* operands, int64_t count) {
  const auto cast = detail::restore_function<Cast>(function);
  convert_array(cast.from, operands[1], cast.to, operands[0], count);
}

template <class To>
struct ConvertTo {
  template <class From>
  To operator()(From x) const {
    return convert<To>(x);
  }
};

/// For the common casts of wide elements, which would gain nothing from being gathered first.
detail::MapKernel::DirectLoop* strided_cast(DType from, DType to) {
  return visit_wide(from, [&]<class From>() {
    return visit_wide(to, []<class To>() -> detail::MapKernel::DirectLoop* {
      if constexpr (sizeof(From) >= 8 && std::is_floating_point_v<Real<To>> &&
                    kIsComplex<From> == kIsComplex<To>) {
        return strided_loop<ConvertTo<To>, To, From>;
      } else {
        return nullptr;
      }
    });
  });
}

}  // namespace

void convert_array(DType from, const void* source, DType to, void* target, int64_t count) {
  if (from == to) {
    std::memcpy(target, source, count * itemsize(from));
  } else if (kind_of(from) == DTypeKind::kComplex && kind_of(to) == DTypeKind::kComplex) {
    convert_array(real_dtype(from), source, real_dtype(to), target, 2 * count);
  } else if (is_half(from) && to == DType::kFloat32) {
    simd::widen_halves(from, source, static_cast<float*>(target), count);
  } else if (from == DType::kFloat32 && is_half(to)) {
    simd::narrow_to_halves(static_cast<const float*>(source), to, target, count);
  } else if (is_half(from) || is_half(to)) {
    convert_through_float(from, static_cast<const std::byte*>(source), to,
                          static_cast<std::byte*>(target), count);
  } else {
    visit_wide(from, [&]<class From>() {
      visit_wide(to, [&]<class To>() {
        conversion<From, To>()(static_cast<const From*>(source), static_cast<To*>(target), count);
      });
    });
  }
}

void store_scalar(const Scalar& number, DType dtype, void* target) {
  if (kind_of(number.dtype()) <= DTypeKind::kInteger) {
    const int64_t integer = number.integer();
    convert_array(DType::kInt64, &integer, dtype, target, 1);
  } else {
    const Complex<double> value{number.value().real(), number.value().imag()};
    convert_array(DType::kComplex128, &value, dtype, target, 1);
  }
}

Scalar load_scalar(DType dtype, const void* source) {
  if (kind_of(dtype) <= DTypeKind::kInteger) {
    int64_t integer = 0;
    convert_array(dtype, source, DType::kInt64, &integer, 1);
    return dtype == DType::kBool ? Scalar(integer != 0) : Scalar(integer);
  }
  Complex<double> value{};
  convert_array(dtype, source, DType::kComplex128, &value, 1);
  if (kind_of(dtype) == DTypeKind::kFloat) return value.re;
  return std::complex(value.re, value.im);
}

Scalar rounded_to(DType dtype, const Scalar& number) {
  alignas(16) std::byte element[16];
  store_scalar(number, dtype, element);
  return load_scalar(dtype, element);
}

detail::MapKernel cast_kernel(OnCpu /*on*/, DType from, DType to) {
  return {.dtypes = {to, from},
          .function = detail::erase_function(Cast{from, to}),
          .loop = cast_loop,
          .strided_loop = is_half(from) || is_half(to) ? nullptr : strided_cast(from, to)};
}

}  // namespace skerry::dense
