// The plain meaning of the dense ops, with no thought for speed.
#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <vector>

#include "skerry/base/dims.h"
#include "skerry/base/dtype.h"

namespace skerry::reference {

/// It holds any element exactly, and the square of any float64.
using Number = std::complex<long double>;
using Numbers = std::vector<Number>;

struct Array {
  Dims shape;
  Numbers values;  ///< Row-major.
};

int64_t size_of(const Dims& shape);

/// As `dtype` holds it: integers truncate and wrap, and floats round.
Number cast(Number number, DType dtype);
Array cast(Array array, DType dtype);

/// Calls `function` with one element of each of the broadcast `inputs`.
Array map(const std::vector<Array>& inputs, const std::function<Number(const Numbers&)>& function);

/// Calls `function` with the terms of each output. The reduced axes stay, with extent 1.
Array reduce(const Array& x, const Dims& axes,
             const std::function<Number(const Numbers&)>& function);

Number sum(const Numbers& terms);

/// Of real numbers. NaN if any is.
Number largest(const Numbers& terms);
Number smallest(const Numbers& terms);

Number norm(const Numbers& terms, long double ord);

/// For [..., m, k] and [..., k, n], whose batches broadcast.
Array matmul(const Array& a, const Array& b);

}  // namespace skerry::reference
