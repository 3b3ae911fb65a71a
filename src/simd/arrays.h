// Loops over arrays that a compiler would not vectorise by itself. An element's result does not
// depend on its place. `T` is float or double.
#pragma once

#include <cstdint>

#include "skerry/base/dtype.h"

namespace skerry::simd {

// `half` is float16 or bfloat16.
void widen_halves(DType half, const void* from, float* to, int64_t count);
void narrow_to_halves(const float* from, DType half, void* to, int64_t count);

template <class T>
void exp_each(const T* from, T* to, int64_t count);

template <class T>
void log_each(const T* from, T* to, int64_t count);

/// Correctly rounded.
void sqrt_each(const double* from, double* to, int64_t count);

}  // namespace skerry::simd
