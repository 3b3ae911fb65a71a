// OpenBLAS's routines by their Fortran interface, for which the build needs no header. The lengths
// of strings come last.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/check.h"
#include "runtime/libraries/cpu/openblas.h"
#include "skerry/base/dtype.h"

namespace skerry::dense {

using Getrf = void(const int* rows, const int* columns, void* a, const int* a_stride,
                   int32_t* pivots, int32_t* info);
using Getrs = void(const char* transpose, const int* rows, const int* columns, const void* lu,
                   const int* lu_stride, const int32_t* pivots, void* b, const int* b_stride,
                   int32_t* info, size_t transpose_length);
using Laswp = void(const int* columns, void* a, const int* a_stride, const int* first,
                   const int* last, const int32_t* pivots, const int* pivot_step);
using Trsm = void(const char* side, const char* triangle, const char* transpose,
                  const char* diagonal, const int* rows, const int* columns, const void* alpha,
                  const void* a, const int* a_stride, void* b, const int* b_stride, size_t, size_t,
                  size_t, size_t);
using Gemm = void(const char* transpose_a, const char* transpose_b, const int* m, const int* n,
                  const int* k, const void* alpha, const void* a, const int* a_stride,
                  const void* b, const int* b_stride, const void* beta, void* c,
                  const int* c_stride, size_t, size_t);

template <class Routine>
Routine* find_routine(std::string_view op, DType dtype, std::string_view name) {
  const char letter = "sdcz"[static_cast<int>(dtype) - static_cast<int>(DType::kFloat32)];
  return detail::openblas(op).function<Routine>(fmt::format("{}{}_", letter, name).c_str());
}

}  // namespace skerry::dense
