#include "simd/arrays.h"

#include "simd/targets.h"
#include "skerry/iterator/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/arrays.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/convert-inl.h"
#include "simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

template <class From, class To, class Function>
HWY_INLINE void transform(const From* from, To* to, int64_t count, Function function) {
  int64_t done = 0;
  for (; done + kLanes<From> <= count; done += kLanes<From>) {
    // Halves come from memory or go there. What they are converted to stays in the cache.
    if constexpr (sizeof(From) == 2) detail::prefetch(from + done, detail::kPrefetchBytes, 1);
    if constexpr (sizeof(To) == 2) detail::prefetch(to + done, detail::kPrefetchBytes, 1);
    store_narrow(function(load_wide(from + done)), to + done);
  }
  if (done < count) {
    store_narrow(function(load_wide(from + done, count - done)), to + done, count - done);
  }
}

template <class Half>
void widen_array(const void* from, float* to, int64_t count) {
  transform(static_cast<const Half*>(from), to, count, [](auto x) HWY_ATTR { return x; });
}

template <class Half>
void narrow_array(const float* from, void* to, int64_t count) {
  transform(from, static_cast<Half*>(to), count, [](auto x) HWY_ATTR { return x; });
}

template <class T>
void exp_array(const T* from, T* to, int64_t count) {
  transform(from, to, count, [](auto x) HWY_ATTR { return exp(x); });
}

template <class T>
void log_array(const T* from, T* to, int64_t count) {
  transform(from, to, count, [](auto x) HWY_ATTR { return log(x); });
}

template <class T>
void sqrt_array(const T* from, T* to, int64_t count) {
  transform(from, to, count, [](auto x) HWY_ATTR { return sqrt(x); });
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::simd {

void widen_halves(DType half, const void* from, float* to, int64_t count) {
  (half == DType::kFloat16 ? SKERRY_SIMD_DISPATCH(widen_array<Float16>)
                           : SKERRY_SIMD_DISPATCH(widen_array<BFloat16>))(from, to, count);
}

void narrow_to_halves(const float* from, DType half, void* to, int64_t count) {
  (half == DType::kFloat16 ? SKERRY_SIMD_DISPATCH(narrow_array<Float16>)
                           : SKERRY_SIMD_DISPATCH(narrow_array<BFloat16>))(from, to, count);
}

template <class T>
void exp_each(const T* from, T* to, int64_t count) {
  SKERRY_SIMD_DISPATCH(exp_array<T>)(from, to, count);
}

template <class T>
void log_each(const T* from, T* to, int64_t count) {
  SKERRY_SIMD_DISPATCH(log_array<T>)(from, to, count);
}

void sqrt_each(const double* from, double* to, int64_t count) {
  SKERRY_SIMD_DISPATCH(sqrt_array<double>)(from, to, count);
}

template void exp_each(const float*, float*, int64_t);
template void exp_each(const double*, double*, int64_t);
template void log_each(const float*, float*, int64_t);
template void log_each(const double*, double*, int64_t);

}  // namespace skerry::simd
#endif
