// The kernels of a network's steps that are not products. All are queued on the context's stream.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/conv/overflow.h"
#include "ops/conv/sites.h"
#include "ops/rowwise/function.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::rowwise {

/// Dense rows of a real dtype, or of int8 or uint8 codes.
struct RowsView {
  static RowsView of(const Tensor& matrix) {
    return {const_cast<void*>(matrix.raw_data()), matrix.strides()[0], matrix.dtype()};
  }

  template <class T>
  SKERRY_HOST_DEVICE T* row(int64_t index) const {
    return static_cast<T*>(data) + (rows != nullptr ? rows[index] : index) * stride;
  }

  void* data = nullptr;
  int64_t stride = 0;
  DType dtype = DType::kFloat32;
  const int32_t* rows = nullptr;     ///< Which to take, or null for 0, 1, 2 and so on.
  const int32_t* columns = nullptr;  ///< The same, for an input.
};

/// out = relu(function(x × scale + shift, y × y_scale)) × out_factor, which is rounded if
/// `out` holds codes. The vectors have an entry for each column, and may be null.
template <class Sum>
struct MapJob {
  int64_t rows;
  int64_t columns;
  RowsView x;
  RowsView y;  ///< Only for a binary function.
  RowsView out;
  const Sum* scale = nullptr;
  const Sum* shift = nullptr;  ///< Null just when `scale` is.
  const Sum* y_scale = nullptr;
  const Sum* out_factor = nullptr;
  Function function = Function::kIdentity;
  Sum a = 0;
  Sum b = 0;
  bool relu = false;

  /// If it is not negative, each row of `x` first gets a layer norm. That is for whole rows on the
  /// CPU, up to `kLongestBlock`.
  Sum epsilon = -1;
};

inline constexpr int64_t kLongestBlock = 2048;

/// Of those operands of a `MapJob` that have codes, which have no list of `rows`.
struct MapOverflows {
  std::optional<conv::Overflow> x = {};
  std::optional<conv::Overflow> y = {};
  std::optional<conv::Overflow> out = {};
};

/// On the CPU the stream is inline.
template <class Sum>
void map_rows(const Context& context, const MapJob<Sum>& job, const MapOverflows& overflows = {});

/// What `map_part` reads and finds beyond the codes.
struct PartExcess {
  std::span<const Excess> x = {};
  std::span<const Excess> y = {};
  std::vector<Excess>* out = nullptr;
};

/// A part of the job, in the calling thread.
template <class Sum>
void map_part(const MapJob<Sum>& job, int64_t row, int64_t rows, int64_t column, int64_t columns,
              const PartExcess& excess = {});

/// `x` and `out` have one real dtype. `a` is the parameter that `Grouped` describes.
void map_groups(const Context& context, Grouped grouped, int64_t group, double a, const Tensor& x,
                const Tensor& out);

/// Of any dtype. Waits.
bool all_finite(const Context& context, const Tensor& tensor);

/// Sets or adds to each row of `out` the sum of the rows of `x` at its site. The rows of both are
/// in the order of their keys.
void add_by_site(const Context& context, const conv::Sites& from, const Tensor& x,
                 const conv::Sites& to, const Tensor& out, bool accumulates);

}  // namespace skerry::rowwise
