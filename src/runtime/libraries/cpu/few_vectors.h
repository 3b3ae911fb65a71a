// A large matrix times a few vectors, for which packing the matrix would cost more than the
// product.
#pragma once

#include <cstdint>

namespace skerry::dense {

/// out[v, i] = Σ matrix(i, k) × vectors[v, k], in real numbers.
template <class T>
struct VectorProducts {
  const T* matrix;
  int64_t stride;       ///< Along the axis whose elements are not neighbours.
  bool is_along_depth;  ///< Whether those of one i are neighbours.
  int64_t size;
  int64_t depth;
  const T* vectors;
  int64_t vector_stride;
  int64_t count;
  T* out;  ///< [count, size]
};

/// The most that one call takes, unless the matrix lies along the depth.
inline constexpr int64_t kMostResults = 1024;

/// The results from `begin` up to `end`, in the calling thread. Their bits do not depend on those.
template <class T>
void multiply_vectors(const VectorProducts<T>& products, int64_t begin, int64_t end);

}  // namespace skerry::dense
