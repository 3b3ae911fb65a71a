// Arrays as kernels see them. Their dtypes are known at run time: the branch is always predicted,
// and it saves a kernel for each combination of dtypes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/base/dtype.h"
#include "skerry/base/half.h"

namespace skerry::gather {

/// int32 or int64 elements, or none.
struct Indices {
  Indices() = default;
  SKERRY_HOST_DEVICE Indices(const int32_t* narrow) : data(narrow) {}
  SKERRY_HOST_DEVICE Indices(const int64_t* wide) : data(wide), is_wide(true) {}

  SKERRY_HOST_DEVICE int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  const void* data = nullptr;
  bool is_wide = false;
};

/// Neighbouring elements of a real dtype, or none.
struct Reals {
  template <class T>
  SKERRY_HOST_DEVICE T* as() const {
    return reinterpret_cast<T*>(data);
  }

  template <class Sum>
  SKERRY_HOST_DEVICE Sum get(int64_t i) const {
    if (dtype == DType::kFloat32) return as<float>()[i];
    if (dtype == DType::kFloat64) return static_cast<Sum>(as<double>()[i]);
    if (dtype == DType::kFloat16) return static_cast<float>(as<Float16>()[i]);
    return static_cast<float>(as<BFloat16>()[i]);
  }

  template <class Sum>
  SKERRY_HOST_DEVICE void set(int64_t i, Sum value) const {
    if (dtype == DType::kFloat32) {
      as<float>()[i] = static_cast<float>(value);
    } else if (dtype == DType::kFloat64) {
      as<double>()[i] = value;
    } else if (dtype == DType::kFloat16) {
      as<Float16>()[i] = Float16(static_cast<float>(value));
    } else {
      as<BFloat16>()[i] = BFloat16(static_cast<float>(value));
    }
  }

  SKERRY_HOST_DEVICE Reals operator+(int64_t count) const {
    return {data + count * element_bytes, dtype, element_bytes};
  }

  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int element_bytes = 4;
};

/// Rows without gaps, any distance apart.
struct Matrix {
  SKERRY_HOST_DEVICE Reals operator[](int64_t row) const {
    return {first.data + row * row_bytes, first.dtype, first.element_bytes};
  }

  template <class T>
  SKERRY_HOST_DEVICE T* row(int64_t index) const {
    return reinterpret_cast<T*>(first.data + index * row_bytes);
  }

  SKERRY_HOST_DEVICE bool exists() const { return first.data != nullptr; }

  Reals first;
  int64_t row_bytes = 0;
};

/// Consecutive runs of a list, some of which may be empty.
struct Segments {
  /// The one that holds `position`, or `count` if it lies past them all.
  SKERRY_HOST_DEVICE int64_t find(int64_t position) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (starts[middle + 1] <= position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  const int32_t* starts;  ///< One more than there are segments.
  int64_t count;
};

}  // namespace skerry::gather
