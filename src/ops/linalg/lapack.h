// What the CPU's kernels and cuSOLVER are asked to do. Matrices are column-major, follow each other
// without gaps, and have elements.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/platform.h"
#include "skerry/base/dtype.h"
#include "skerry/runtime/context.h"

namespace skerry::dense {

/// getrf, in place.
struct Factorisation {
  std::string_view op;
  DType dtype;
  int64_t count;
  int rows;
  int columns;
  void* matrices;
  int32_t* pivots;
  int32_t* info;
};

/// getrs, in place, with pivots that have been checked.
struct Substitution {
  std::string_view op;
  DType dtype;
  int rows;
  int columns;  ///< Of the right-hand sides.
  const void* lu;
  const int32_t* pivots;
  void* sides;
  std::vector<int64_t> factors;  ///< For each matrix of `sides`, which one of `lu` it uses.
};

// Those for CUDA are defined by cuda/lapack.cc or no_cusolver.cc.

void run_lapack(OnCpu, const Context& context, const Factorisation& job);
void run_lapack(OnCuda, const Context& context, const Factorisation& job);
void run_lapack(OnCpu, const Context& context, const Substitution& job);
void run_lapack(OnCuda, const Context& context, const Substitution& job);

}  // namespace skerry::dense
