#include "ops/elementwise/cpu/halves.h"

#include "base/visit_dtype.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/cpu/halves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/convert-inl.h"
#include "simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace lanes = simd::HWY_NAMESPACE;

using Floats = lanes::SumVector<float>;
using detail::MapKernel;
using Loop = MapKernel::Loop;

template <BinaryOp kOp>
HWY_INLINE Floats compute(Floats a, Floats b) {
  if constexpr (kOp == BinaryOp::kAdd) return hn::Add(a, b);
  if constexpr (kOp == BinaryOp::kSubtract) return hn::Sub(a, b);
  if constexpr (kOp == BinaryOp::kMultiply) return hn::Mul(a, b);
  if constexpr (kOp == BinaryOp::kDivide) return hn::Div(a, b);
  return kOp == BinaryOp::kMaximum ? lanes::maximum(a, b) : lanes::minimum(a, b);
}

template <UnaryOp kOp>
HWY_INLINE Floats compute(Floats x) {
  if constexpr (kOp == UnaryOp::kSqrt) return hn::Sqrt(x);
  return kOp == UnaryOp::kExp ? lanes::exp(x) : lanes::log(x);
}

/// An input is a pointer, or one float for all elements.
HWY_INLINE Floats load(float number, int64_t /*first*/, int64_t /*count*/) {
  return hn::Set(hn::DFromV<Floats>(), number);
}

template <class T>
HWY_INLINE Floats load(const T* array, int64_t first, int64_t count) {
  detail::prefetch(array + first, detail::kPrefetchBytes, 1);
  return lanes::load_wide(array + first, count);
}

template <auto kOp, class Half, class... In>
HWY_INLINE void map_halves(int64_t count, Half* out, In... in) {
  constexpr int64_t kLanes = lanes::kLanes<float>;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    detail::prefetch(out + i, detail::kPrefetchBytes, 1);
    lanes::store_narrow(compute<kOp>(load(in, i, kLanes)...), out + i);
  }
  if (i < count) lanes::store_narrow(compute<kOp>(load(in, i, count - i)...), out + i, count - i);
}

template <auto kOp, class Half, class First, class... Second>
void half_loop(const void* /*function*/, std::byte* const* operands, int64_t count) {
  map_halves<kOp>(count, reinterpret_cast<Half*>(operands[0]),
                  reinterpret_cast<const First*>(operands[1]),
                  reinterpret_cast<const Second*>(operands[2])...);
}

/// Out of line, so that the numbers of both types share it.
template <BinaryOp kOp, class Half, class First, class Second>
HWY_NOINLINE void map_with_number(int64_t count, Half* out, First a, Second b) {
  map_halves<kOp>(count, out, a, b);
}

template <BinaryOp kOp, class Half, class First, class Second>
void uniform_loop(std::byte* const* operands, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<Half*>(operands[0]);
  const auto* a = reinterpret_cast<const First*>(operands[1]);
  const auto* b = reinterpret_cast<const Second*>(operands[2]);
  if (steps[2] == 0) return map_with_number<kOp>(count, out, a, static_cast<float>(*b));
  map_with_number<kOp>(count, out, static_cast<float>(*a), b);
}

template <class Half, class First, class Second, BinaryOp... kOps>
MapKernel kernel_among(BinaryOp op) {
  constexpr Loop* kLoops[] = {half_loop<kOps, Half, First, Second>...};
  constexpr MapKernel::DirectLoop* kUniformLoops[] = {uniform_loop<kOps, Half, First, Second>...};
  return {.dtypes = {kElementType<Half>, kElementType<First>, kElementType<Second>},
          .loop = kLoops[static_cast<int>(op)],
          .uniform_loop = kUniformLoops[static_cast<int>(op)]};
}

template <class Half, class First, class Second>
MapKernel binary_kernel(BinaryOp op) {
  using enum BinaryOp;
  return kernel_among<Half, First, Second, kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum>(
      op);
}

template <class Half>
MapKernel binary_kernel_for(BinaryOp op, DType first, DType second) {
  if (first == second) return binary_kernel<Half, Half, Half>(op);
  return is_half(first) ? binary_kernel<Half, Half, float>(op)
                        : binary_kernel<Half, float, Half>(op);
}

template <class Half>
Loop* unary_loop_for(UnaryOp op) {
  using enum UnaryOp;
  if (op == kSqrt) return half_loop<kSqrt, Half, Half>;
  return op == kExp ? half_loop<kExp, Half, Half> : half_loop<kLog, Half, Half>;
}

}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {
namespace {

template <UnaryOp kOp>
struct ChangeSign {
  uint16_t operator()(uint16_t bits) const {
    return kOp == UnaryOp::kNegative ? bits ^ 0x8000 : bits & 0x7fff;
  }
};

template <UnaryOp kOp>
detail::MapKernel::Loop* sign_loop() {
  return detail::vectorised<&detail::map_loop<ChangeSign<kOp>, uint16_t, uint16_t>, uint16_t>();
}

}  // namespace

detail::MapKernel half_kernel(BinaryOp op, DType first, DType second) {
  return visit_dtype<Float16, BFloat16>(is_half(first) ? first : second, [&]<class T>() {
    return SKERRY_SIMD_DISPATCH(binary_kernel_for<T>)(op, first, second);
  });
}

detail::MapKernel half_kernel(UnaryOp op, DType half) {
  auto* loop = visit_dtype<Float16, BFloat16>(half, [&]<class T>() {
    if (op == UnaryOp::kNegative) return sign_loop<UnaryOp::kNegative>();
    if (op == UnaryOp::kAbs) return sign_loop<UnaryOp::kAbs>();
    return SKERRY_SIMD_DISPATCH(unary_loop_for<T>)(op);
  });
  return {.dtypes = {half, half}, .loop = loop};
}

}  // namespace skerry::dense
#endif
