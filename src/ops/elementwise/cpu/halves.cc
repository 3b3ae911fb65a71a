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
using Loop = detail::MapKernel::Loop;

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

template <auto kOp, class Half, class... In>
HWY_INLINE void map_halves(int64_t count, Half* out, const In*... in) {
  constexpr int64_t kLanes = lanes::kLanes<float>;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    lanes::store_narrow(compute<kOp>(lanes::load_wide(in + i)...), out + i);
  if (i < count)
    lanes::store_narrow(compute<kOp>(lanes::load_wide(in + i, count - i)...), out + i, count - i);
}

template <auto kOp, class Half, class... Second>
void half_loop(const void* /*function*/, std::byte* const* operands, int64_t count) {
  map_halves<kOp>(count, reinterpret_cast<Half*>(operands[0]),
                  reinterpret_cast<const Half*>(operands[1]),
                  reinterpret_cast<const Second*>(operands[2])...);
}

template <class Half, class Second>
Loop* binary_loop(BinaryOp op) {
  using enum BinaryOp;
  constexpr Loop* kLoops[] = {
      half_loop<kAdd, Half, Second>,      half_loop<kSubtract, Half, Second>,
      half_loop<kMultiply, Half, Second>, half_loop<kDivide, Half, Second>,
      half_loop<kMaximum, Half, Second>,  half_loop<kMinimum, Half, Second>};
  return kLoops[static_cast<int>(op)];
}

template <class Half>
Loop* binary_loop_for(BinaryOp op, bool second_is_wide) {
  return second_is_wide ? binary_loop<Half, float>(op) : binary_loop<Half, Half>(op);
}

template <class Half>
Loop* unary_loop_for(UnaryOp op) {
  using enum UnaryOp;
  if (op == kSqrt) return half_loop<kSqrt, Half>;
  return op == kExp ? half_loop<kExp, Half> : half_loop<kLog, Half>;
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

detail::MapKernel half_kernel(BinaryOp op, DType half, DType second) {
  return {.dtypes = {half, half, second},
          .loop = visit_dtype<Float16, BFloat16>(half, [&]<class T>() {
            return SKERRY_SIMD_DISPATCH(binary_loop_for<T>)(op, second != half);
          })};
}

detail::MapKernel half_kernel(UnaryOp op, DType half) {
  return {.dtypes = {half, half}, .loop = visit_dtype<Float16, BFloat16>(half, [&]<class T>() {
                                    if (op == UnaryOp::kNegative)
                                      return sign_loop<UnaryOp::kNegative>();
                                    if (op == UnaryOp::kAbs) return sign_loop<UnaryOp::kAbs>();
                                    return SKERRY_SIMD_DISPATCH(unary_loop_for<T>)(op);
                                  })};
}

}  // namespace skerry::dense
#endif
